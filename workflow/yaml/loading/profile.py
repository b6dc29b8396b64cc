"""Reading a profile: what belongs to a site, so that one pipeline runs anywhere."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any

from schedulers.backends import backend_class, installed_backends, scheduler_names
from schedulers.profile import GpuSettings, Profile
from schedulers.protocol import SchedulerError
from steps.values import parse_number, parse_truth
from workflow.model.errors import Position, Problems, suggest
from workflow.model.names import is_s3, locate, with_callers
from workflow.model.site import Caps, Site
from workflow.model.units import parse_memory_mb, parse_seconds
from workflow.yaml.syntax import keys
from workflow.yaml.syntax.document import Entries, Node, folder_of
from workflow.yaml.syntax.shapes import KeyedMap, Schema, Shape, Text, read_layers

if TYPE_CHECKING:
    from schedulers.backends.settings import Setting


@dataclass(frozen=True)
class SiteProfile(Site):
    """A site's settings, with the keys that its profile sets for steps."""

    # Step keys that apply to every step, and those of single steps.
    every_step: Entries = field(default_factory=lambda: Entries({}, Position("")))
    steps: Entries = field(default_factory=lambda: Entries({}, Position("")))
    caps: Entries = field(default_factory=lambda: Entries({}, Position("")))

    def selectors_of(self, step: str, labels: Collection[str]) -> list[str]:
        """Return the keys of `steps` that pick a step, weakest first: labels, patterns, its calls and its name."""
        written = self.steps.entries
        labelled = [
            key for key in written if key.startswith("label:") and key.removeprefix("label:") in labels
        ]
        patterns = [key for key in written if key != step and fnmatchcase(step, key)]
        return [*labelled, *patterns, *(name for name in with_callers(step) if name in written)]


class _BackendSection(Shape):
    """A back end's section of a profile. The back end is imported only if the section is there."""

    forms = (Entries,)

    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _settings(self) -> dict[str, "Setting"]:
        from schedulers.backends.settings import settings_of

        return settings_of(backend_class(self._name).Settings)

    def _shape(self) -> KeyedMap:
        return KeyedMap(
            {key: (Text(one.parse, one.choices), one.help) for key, one in self._settings.items()}
        )

    def check_content(self, node: Entries, name: str, problems: Problems) -> Node | None:
        try:
            return self._shape().check_content(node, name, problems)
        except SchedulerError as error:
            problems.add(str(error), node.position)
            return None

    def schema(self) -> Schema:
        try:
            return self._shape().schema()
        except SchedulerError:
            return {"type": "object"}

    def values(self, section: Entries, problems: Problems) -> dict[str, Any]:
        """Return what a section that has been checked sets. A path starts from the profile's folder."""
        parsers = {key: self._settings[key].parse for key in _texts(section)}
        return {
            key: parse((parse is Path and _path(section, key, problems)) or section.text(key))
            for key, parse in parsers.items()
        }


def profile_shape() -> KeyedMap:
    sections = {
        name: (_BackendSection(name), f"The {name} back end's settings") for name in installed_backends()
    }
    return KeyedMap(
        {**sections, "scheduler": (Text(choices=scheduler_names()), "The back end"), **keys.PROFILE.keys}
    )


def or_default(profiles: Sequence[str]) -> list[str]:
    """Return these profiles or, if there are none, those that WF_PROFILE names, or else the user's own."""
    if profiles:
        return [*profiles]
    if (named := os.environ.get("WF_PROFILE")) is not None:
        return [os.path.abspath(os.path.expanduser(path)) for path in named.split(os.pathsep) if path]
    own = f"{os.environ.get('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/wf/profile.yaml"
    return [own] if os.path.exists(own) else []


def read_site(
    paths: Sequence[str], scheduler: str | None, problems: Problems, software: str | None = None
) -> SiteProfile:
    """Return these profiles as one, or the defaults if there is none. `scheduler` and `software` override their own."""
    # Looking for plug-ins takes longer than a small run.
    root = read_layers(paths, profile_shape() if paths else keys.PROFILE, "a profile", problems)
    site = replace(_site(root, problems), uses_host_software=(software or root.text("software")) == "host")
    for_clusters = [
        key for key in root.entries if key in ("queue", "native", "max_jobs") or key in site.profile.sections
    ]
    if for_clusters and not (scheduler or root.text("scheduler")):
        message = f"the profile has `{for_clusters[0]}` but no `scheduler`, so all tasks run on this host"
        problems.warn(message, root.position, "name the cluster's, or write `scheduler: local`")
    if scheduler and scheduler != "local" and scheduler not in installed_backends():
        problems.add(f'there is no scheduler "{scheduler}"', hint=suggest(scheduler, scheduler_names()))
        return site
    site = replace(site, profile=replace(site.profile, scheduler=scheduler)) if scheduler else site
    try:
        if site.profile.has_cluster and backend_class(site.profile.scheduler).runs_images:
            # This host may have none of a generator's software, and a pod none of this host's files to hash.
            in_pods = replace(
                site.profile, runs_images=True, offloads_generators=True, offloads_hashing_over=None
            )
            site = replace(site, profile=in_pods)
    except SchedulerError as error:
        problems.add(str(error))
        return replace(site, profile=replace(site.profile, scheduler="local"))
    return site


def _site(root: Entries, problems: Problems) -> SiteProfile:
    backends = root.entries.keys() - {"scheduler", *keys.PROFILE.keys}
    gpus, most, offload = root.section("gpus"), _texts(root.section("max")), _texts(root.section("offload"))
    devices = tuple(one for word in _words(gpus, "devices") for one in word.split(",") if one)
    parsers: dict[str, Callable[[str], int]] = {"cpus": int, "memory": parse_memory_mb, "time": parse_seconds}
    profile = Profile(
        gpus=GpuSettings(gpus.text("request") or None, gpus.text("typed_request") or None, devices),
        scheduler=root.text("scheduler", "local"),
        queue=root.text("queue") or None,
        native=root.text("native") or None,
        sections={name: _BackendSection(name).values(root.section(name), problems) for name in backends},
        poll_interval=_seconds(root, "poll_interval", Profile.poll_interval, problems),
        offloads_generators=parse_truth(offload.get("generators", "false")),
        offloads_hashing_over=parse_memory_mb(size) << 20 if (size := offload.get("hashing_over")) else None,
        max_jobs=int(root.text("max_jobs", "0")) or None,
        grace=_seconds(root, "grace", Profile.grace, problems),
    )
    store = _path(root, "store", problems)
    if re.match(r"\w+:/", root.text("store")) and not is_s3(root.text("store")):
        problems.add("`store` is a folder, or s3://BUCKET/PREFIX", root.key_positions["store"])
    return SiteProfile(
        profile,
        store=None if store and is_s3(store) else store,
        result_store=store and store.rstrip("/"),
        hostfile=_path(root, "hostfile", problems),
        launcher=_words(root, "launcher"),
        runtime=root.section("container").text("runtime") or None,
        runtime_options=_words(root.section("container"), "options"),
        update_interval=_seconds(root, "update_interval", Site.update_interval, problems),
        every_step=Entries({key: node for key, node in root.entries.items() if key == "pack"}, root.position),
        steps=root.section("steps"),
        most=Caps(*(parse(most[key]) if key in most else None for key, parse in parsers.items())),
        caps=root.section("max"),
        on_end=root.text("on_end") or None,
        publish_mode=root.section("publish").text("mode", Site.publish_mode),
    )


def _path(section: Entries, key: str, problems: Problems) -> str | None:
    """Read a path, which may have variables such as $SCRATCH in it."""
    if not (node := section.scalar(key)) or not node.text:
        return None
    for name in Template(node.text).get_identifiers():
        if not os.environ.get(name):
            problems.add(
                f"`{key}` has ${name}, which is not set",
                node.position,
                "set it, or write $$ for a dollar sign",
            )
    return locate(Template(node.text).safe_substitute(os.environ), folder_of(node.position))


def _words(section: Entries, key: str) -> tuple[str, ...]:
    return tuple(section.text(key).split() or (word.text for word in section.scalars(key)))


def _texts(section: Entries) -> dict[str, Any]:
    return {key: section.text(key) for key in section.entries if section.text(key)}


def _seconds(root: Entries, key: str, default: float, problems: Problems) -> float:
    """Read a duration. A bare number is seconds here, where nothing else could be meant."""
    node = root.scalar(key)
    if not node:
        return default
    try:
        return abs(parse_number(node.text.removesuffix("s")))
    except ValueError:
        try:
            return parse_seconds(node.text, least=0)
        except ValueError as error:
            problems.add(f'`{key}` cannot be "{node.text}"', node.position, str(error))
            return default
