"""Asking a cluster for GPUs, which each site spells in its own way."""

from schedulers.backends.base import BackendError
from schedulers.profile import Profile
from steps.attempt import Resources

# Each system's usual option: without a type, and with one. Torque and PBS take the number among the node's resources.
_USUAL = {
    "slurm": ("--gres=gpu:{gpus}", "--gres=gpu:{gpu_type}:{gpus}"),
    "gridengine": ("-l gpu={gpus}", None),
    "lsf": ("-gpu num={gpus}", "-gpu num={gpus}:gmodel={gpu_type}"),
}


def gpu_options(asked: Resources, profile: Profile, system: str) -> str:
    """Return the options for a task's GPUs: those of the profile, or else the usual ones of its system."""
    if not asked.gpus:
        return ""
    plain, typed = _USUAL.get(system, ("", None))
    template = (profile.gpus.typed_request or typed) if asked.gpu_type else (profile.gpus.request or plain)
    if template is None:
        raise BackendError(
            "wf does not know how this site asks for a `gpu_type`: set the profile's gpus.typed_request"
        )
    return template.replace("{gpus}", str(asked.gpus)).replace("{gpu_type}", asked.gpu_type or "")
