"""Finding the user's keys for S3, and the server that they are for."""

import os
from collections.abc import Mapping
from typing import Any

KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class Account:
    """The `endpoint` and `region`, which may be empty, and keys from variables and ~/.aws.

    No metadata service is asked: off the cloud, that stalls and raises alarms. Raises PermissionError.
    """

    def __init__(self, variables: Mapping[str, str] = os.environ) -> None:
        self._variables, self._credentials = variables, None
        self.endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL", "")
        self.region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION", "")
        has_config = os.path.isfile(variables.get("AWS_CONFIG_FILE") or os.path.expanduser("~/.aws/config"))
        if has_config or not variables.get(KEYS[0]):
            self._credentials = self._from_files()

    def keys(self) -> dict[str, str]:
        """Return today's keys by the names of their variables, or nothing for a user who has none."""
        values = (
            self._credentials.get_frozen_credentials()
            if self._credentials
            else map(self._variables.get, KEYS)
        )
        return {name: value for name, value in zip(KEYS, values, strict=False) if value}

    def _from_files(self) -> Any:
        import botocore.exceptions
        import botocore.session

        session = botocore.session.Session()
        # The mode "auto" asks the metadata service where this machine is.
        session.set_config_variable("defaults_mode", "legacy")
        try:
            profiles, name, seen = session.full_config["profiles"], session.profile or "default", set()
            self.endpoint = self.endpoint or profiles.get(name, {}).get("endpoint_url", "")
            self.region = self.region or profiles.get(name, {}).get("region", "")
            while name in profiles and name not in seen:
                seen.add(name)
                if profiles[name].get("credential_source", "Environment").lower() != "environment":
                    raise PermissionError(
                        f"the AWS profile {name} uses this machine's role, which wf does not ask for: "
                        "export its keys with `aws configure export-credentials --format env`"
                    )
                name = profiles[name].get("source_profile")
            for provider in ("iam-role", "container-role"):
                session.get_component("credential_provider").remove(provider)
            if found := session.get_credentials():
                found.get_frozen_credentials()
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
            raise PermissionError(f"the AWS credentials cannot be used: {error}") from None
        return found
