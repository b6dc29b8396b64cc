"""Scripts that drop what a task would inherit from the user's shell, and that would change its software."""

from collections.abc import Collection

# These put the user's own libraries or start-up files in front of a conda environment's.
SHADOWING = (
    "PYTHONPATH PYTHONHOME PYTHONUSERBASE PYTHONSTARTUP PYTHONNOUSERSITE PYTHONPLATLIBDIR VIRTUAL_ENV "
    "R_HOME R_LIBS R_LIBS_USER R_LIBS_SITE R_PROFILE R_PROFILE_USER R_ENVIRON R_ENVIRON_USER "
    "R_MAKEVARS_USER R_MAKEVARS_SITE R_DEFAULT_PACKAGES RETICULATE_PYTHON RETICULATE_PYTHON_ENV "
    "PERL5LIB PERLLIB PERL5OPT PERL_LOCAL_LIB_ROOT PERL_MB_OPT PERL_MM_OPT CLASSPATH JAVA_HOME "
    "JULIA_BINDIR JULIA_DEPOT_PATH JULIA_LOAD_PATH JULIA_PROJECT "
    "RUBYLIB RUBYOPT GEM_HOME GEM_PATH NODE_PATH LUA_PATH LUA_CPATH TCLLIBPATH"
).split()
# Without these values, Python and R look in the user's home.
AWAY_FROM_HOME = {
    "PYTHONNOUSERSITE": "1",
    **dict.fromkeys(("R_LIBS_USER", "R_PROFILE_USER", "R_ENVIRON_USER", "R_MAKEVARS_USER"), "/dev/null"),
}

# Takes the folders of activated environments out of every variable, and unsets a variable that has no others.
_LEAVE_ACTIVATED = """\
for _wf_outer in ${{!CONDA_PREFIX@}}; do
  _wf_outer=${{!_wf_outer%/}}
  for _wf_name in ${{_wf_outer:+$(compgen -e)}}; do
    case $_wf_name in {kept}) continue ;; esac
    [[ ${{!_wf_name-}} == *"$_wf_outer"/* ]] || continue
    _wf_rest=${{!_wf_name}}: _wf_left=
    while [[ $_wf_rest ]]; do
      _wf_entry=${{_wf_rest%%:*}} _wf_rest=${{_wf_rest#*:}}
      [[ $_wf_entry =~ ^"$_wf_outer"/(s?bin|lib|lib64|libexec|share|include|etc)(/|$) ]] || _wf_left+=:$_wf_entry
    done
    if [[ $_wf_left ]]; then export "$_wf_name=${{_wf_left#:}}"; else unset "$_wf_name"; fi
  done
done
unset ${{!CONDA_PREFIX@}} CONDA_DEFAULT_ENV CONDA_SHLVL
"""
# These may lead into an activated environment, such as the one that holds wf, and choose none of a task's software.
_NOT_SOFTWARE = ("WF_*", "_*", "LD_PRELOAD", "SHELL", "CONDA_*EXE", "MAMBA_EXE", "SSL_CERT_*", "*_CA_BUNDLE")

# Apptainer takes each of its options from a variable too. Those that are kept change nothing inside.
_LEAVE_APPTAINER = """\
for _wf_name in ${{!APPTAINER_@}} ${{!APPTAINERENV_@}} ${{!SINGULARITY_@}} ${{!SINGULARITYENV_@}} {proxies}; do
  case $_wf_name in {kept}) ;; *) unset "$_wf_name" ;; esac
done
"""
_RUNTIME_SETTINGS = "CACHEDIR TMPDIR CONFIGDIR CONFIG_FILE ENCRYPTION_* UNSQUASH USERNS".split()
# Apptainer hands these in even with `--cleanenv`.
_PROXIES = "{http,https,ftp,all,no}_proxy {HTTP,HTTPS,FTP,ALL,NO}_PROXY"


def clear_for_conda(own: Collection[str] = ()) -> str:
    """Return a script that drops the user's libraries and activated environments, but not the variables in `own`."""
    leave = _LEAVE_ACTIVATED.format(kept="|".join([*_NOT_SOFTWARE, *own]))
    return f"{leave}unset {' '.join(name for name in SHADOWING if name not in own)}\n"


def clear_for_apptainer(own: Collection[str] = ()) -> str:
    """Return a script that drops the variables that would reach or alter a container, but not those in `own`."""
    settings = [f"{tool}_{name}" for tool in ("APPTAINER", "SINGULARITY") for name in _RUNTIME_SETTINGS]
    return _LEAVE_APPTAINER.format(proxies=_PROXIES, kept="|".join([*settings, *own]))
