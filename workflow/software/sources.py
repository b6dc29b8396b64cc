"""Code from elsewhere: git repositories at a revision, and single files at an address. Each is fetched once."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from steps.files import digest_of, read_start, write_atomically
from steps.folders import remove_tree
from workflow.model.errors import Position, user_error
from workflow.model.names import download_name, git_address, is_url, without_password

_OFFLINE = "check the address; with no network here, run `wf prepare` first on a host that has one"


class Sources:
    """Fetches code into the profile's store or else the user's cache. `commits` is what each revision stood for."""

    def __init__(
        self, store: str | None, pinned: Mapping[str, str] | None = None, updates: bool = False
    ) -> None:
        """`pinned` are an earlier run's `commits`. With `updates`, each branch, tag and address is asked for again."""
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._folder, self._pinned, self._updates = f"{store or f'{cache}/wf'}/code", pinned or {}, updates
        self.commits: dict[str, str] = {}
        self._updated: set[str] = set()

    def locate(self, text: str, at: Position | None, default: str = "") -> str | None:
        """Return the local path for `REPOSITORY@REVISION#PATH`, or None if the text is no address."""
        if not (address := git_address(text)):
            if is_url(text) or text.startswith(("git+", "git@")):
                hint = "write REPOSITORY@REVISION#PATH, as in https://example.org/lab/pipelines.git@v1.2#rna/pipeline.yaml"
                raise user_error(f"{text} names no revision", at, hint)
            return None
        url, revision, path = address
        folder = self.checkout(url, revision, at)
        found = os.path.normpath(f"{folder}/{path or default}")
        if not (found.startswith(f"{folder}/") and os.path.isfile(found.partition("#")[0])):
            raise user_error(
                f"{url} has no file {path or default or 'named'} at {revision}", at, "write its path after #"
            )
        return found

    def checkout(self, url: str, revision: str, at: Position | None, without: str = "") -> str:
        """Return a folder that holds a repository's files at a revision, less the folders named `without`."""
        if without_password(url) != url:
            raise user_error(
                "a repository's address cannot hold a password", at, "leave that to git's credential helper"
            )
        name, home = f"{url}@{revision}", f"{self._folder}/{digest_of(os.fsencode(f'{url} {without}'))[:16]}"
        pointer = f"{home}/{digest_of(os.fsencode(revision))}.commit"
        known = "" if self._updates else self._pinned.get(name) or read_start(pointer)
        commit = self.commits.get(name) or known
        if not (commit and os.path.isdir(f"{home}/{commit}")):
            commit = _fetch(url, commit or revision, home, without, at)
            if name not in self._pinned or self._updates:
                write_atomically(pointer, commit.encode())
        self.commits[name] = commit
        return f"{home}/{commit}"

    def file(self, url: str, at: Position | None) -> str:
        """Return the local copy of the file at an address."""
        from workflow.software.downloads import cause, transfer

        folder = f"{self._folder}/{digest_of(os.fsencode(url))}"
        if not os.path.exists(path := f"{folder}/{download_name(url)}") or (
            self._updates and url not in self._updated
        ):
            os.makedirs(folder, exist_ok=True)
            try:
                transfer(url, partial := f"{folder}/{os.urandom(4).hex()}.partial", lambda *_: None)
            except Exception as error:  # Each protocol's library has errors of its own.
                Path(partial).unlink(missing_ok=True)
                raise user_error(f"cannot fetch {url}: {cause(error)}", at, _OFFLINE) from None
            os.replace(partial, path)
            self._updated.add(url)
        return path


def _fetch(url: str, revision: str, home: str, without: str, at: Position | None) -> str:
    """Put a revision's files in the folder of `home` that is named after its commit, and return that."""
    os.makedirs(home, exist_ok=True)
    os.mkdir(work := f"{home}/{os.urandom(4).hex()}.partial")
    # These would point git at another repository, as they do in one of its hooks.
    environment = {
        name: text
        for name, text in os.environ.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }

    def git(*words: str) -> str:
        return subprocess.run(
            ["git", "-C", work, *words], env=environment, capture_output=True, text=True, check=True
        ).stdout

    try:
        git("init", "--quiet")
        git("remote", "add", "--", "origin", url)
        if without:
            git("sparse-checkout", "set", "--no-cone", "/*", f"!{without}/")
        try:
            git("fetch", "--quiet", "--depth=1", "--filter=blob:none", "--", "origin", revision)
            revision = "FETCH_HEAD"
        except subprocess.CalledProcessError:
            # A server gives no commit by the start of its name.
            git("fetch", "--quiet", "--tags", "--filter=blob:none", "origin")
        commit = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
        git("-c", "core.autocrlf=false", "checkout", "--quiet", "--detach", commit)
        git("submodule", "--quiet", "update", "--init", "--recursive", "--depth=1")
        remove_tree(f"{work}/.git")
        # Another run may have been quicker.
        with suppress(OSError):
            os.rename(work, f"{home}/{commit}")
    except FileNotFoundError:
        raise user_error(f"fetching {url} needs git", at, "install it, or name a local copy") from None
    except subprocess.CalledProcessError as error:
        if "rev-parse" in error.cmd:
            raise user_error(
                f'{url} has no revision "{revision}"', at, "name a tag, a branch or a commit"
            ) from None
        what = f"a submodule of {url}" if "submodule" in error.cmd else url
        said = [line for line in error.stderr.splitlines() if line.startswith(("fatal", "error"))]
        raise user_error(
            f"cannot fetch {what}: {said[0] if said else error.stderr.strip()}", at, _OFFLINE
        ) from None
    finally:
        remove_tree(work)
    return commit
