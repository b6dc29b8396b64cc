"""Which parts of an address are secret."""

import pytest

from workflow.model.addresses import without_secrets

AMAZON = "X-Amz-Algorithm=A&X-Amz-Credential=K%2F1&X-Amz-Date=1&X-Amz-Expires=9&X-Amz-Security-Token=T"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("ftp://me@lab.org:p@ss@h/a", "ftp://me@lab.org:***@h/a"),
        ("https://TOKEN@h/a", "https://***@h/a"),
        ("https://TOKEN:x-oauth-basic@h/a", "https://***@h/a"),
        (f"https://h/a?versionId=3&{AMAZON}&X-Amz-Signature=S", "https://h/a?versionId=3"),
        ("https://h/a?AWSAccessKeyId=K&Expires=1&Signature=S#md5=0", "https://h/a#md5=0"),
        ("https://h/a?sv=1&st=2&se=3&sp=r&sig=S&snapshot=4", "https://h/a?snapshot=4"),
        ("https://h/a?sp=human&name=a b&token=T", "https://h/a?sp=human&name=a b"),
        ("https://h/a?token=T;https://h/b?token=U", "https://h/a;https://h/b"),
        ("curl 'https://h/a?api_key=K' \"https://h/b?sig=S\"", "curl 'https://h/a' \"https://h/b\""),
        ("https://h/a?id=7&expires=2030&design=x", None),
        ("https://h:8080?mail=a@b", None),
        ("ftp://lab@h/a@b", None),
        ("docker://ubuntu:22.04@sha256:00", None),
        ("what?token=1", None),
    ],
)
def test_only_secrets_are_taken_out(text, kept):
    assert without_secrets(text) == without_secrets(kept or text) == (kept or text)
