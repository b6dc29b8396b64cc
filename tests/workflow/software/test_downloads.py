"""Inputs that are URLs, from servers on loopback."""

import gzip
import hashlib
import json
import random
import signal
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.filesystems import AbstractedFS
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from harness import eventually, need_tools
from workflow.model.software import ProvisionError
from workflow.software.downloads import Download, why_not_fetchable

READS = random.Random(1).randbytes(300_000)
COPY = """
    params: {url: {type: file}}
    steps:
      copy:
        out: {copy: copy}
        run: cp ${{ params.url }} copy; basename ${{ params.url }} > name
"""


class Handler(BaseHTTPRequestHandler):
    """Serves `files`, once `faults` has been used up. With a bucket in the path, it is an S3 that may not be listed."""

    def do_HEAD(self):
        self.send_response(200 if self.path in self.server.files else 404)
        self.send_header("Content-Length", str(len(self.server.files.get(self.path, ""))))
        self.send_header("ETag", '"now"')
        self.send_header("Last-Modified", self.date_time_string(0))
        self.end_headers()

    def do_GET(self):
        server = self.server
        if "list-type=" in self.path:
            self.send_error(403)
            return
        server.asked.append(self.path)
        server.signatures.append(self.headers.get("Authorization"))
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, tuple):
            status, headers, body = fault
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)
            return
        content = server.files.get(self.path)
        if content is None or isinstance(fault, int):
            self.send_error(fault or 404)
            return
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("ETag", '"now"')
        self.send_header("Last-Modified", self.date_time_string(0))
        if self.path.endswith(".gz"):
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(content[start : len(content) // 2 if fault else None])
        if fault == "stall":
            with suppress(OSError):
                while not server.released.wait(0.1):
                    self.wfile.write(b"x")

    do_PUT = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"http{'s' if context else ''}://127.0.0.1:{server.server_port}"
        server.files, server.faults, server.asked, server.signatures = {}, [], [], []
        server.released = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()


@pytest.fixture
def web():
    with serving() as server:
        yield server


@pytest.fixture(autouse=True)
def on_loopback_only(project, web, monkeypatch):
    """No test sees the user's credentials or proxy, or can reach AWS or a metadata service."""
    project.env = {
        name: value
        for name, value in project.env.items()
        if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
    } | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"{web.url}/metadata/",
        "AWS_ENDPOINT_URL": web.url,
        "AWS_CONFIG_FILE": str(project.root / "aws-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(project.root / "aws-credentials"),
        "BOTO_CONFIG": str(project.root / "boto"),
    }
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    project.pipeline(COPY)


@pytest.fixture
def ftp(tmp_path):
    class Files(AbstractedFS):
        def open(self, filename, mode):
            server.asked.append(filename)
            return super().open(str(server.stand_ins.pop()) if server.stand_ins else filename, mode)

    class Session(FTPHandler):
        authorizer, abstracted_fs = DummyAuthorizer(), Files

    (folder := tmp_path / "ftp").mkdir()
    Session.authorizer.add_anonymous(str(folder))
    Session.authorizer.add_user("lab", "p@ss", str(folder))
    server = FTPServer(("127.0.0.1", 0), Session, ioloop=IOLoop())
    server.folder, server.asked, server.stand_ins = folder, [], []
    server.url = f"ftp://127.0.0.1:{server.address[1]}"
    stop = threading.Event()

    def serve():
        while not stop.is_set():
            server.ioloop.loop(timeout=0.05, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    yield server
    stop.set()
    thread.join()


def fetch(project, url, status=0):
    return project.run("--set", f"url={url}", status=status)


def copied(project):
    return (project.root / "results/copy/copy").read_bytes()


def test_a_url_is_fetched_once_and_only_for_a_task_that_must_run(project, web):
    web.files = {"/a.fq": b"A\n", "/b.fq": b"B\n"}
    project.write("samples.csv", f"sample,reads\na,{web.url}/a.fq\nb,{web.url}/b.fq\n")
    project.pipeline("""
        tables: {samples: {file: samples.csv, paths: [reads]}}
        steps:
          one: &step
            each: [sample]
            out: {copy: copy}
            run: cat ${{ reads }} > copy
          two: *step
    """)
    assert "one" in project.plan() and not web.asked
    assert f"download of {web.url}/a.fq" in project.run("one/a", "two/a").err
    assert web.asked == ["/a.fq"]
    project.run("--force", "one/a")
    assert web.asked == ["/a.fq", "/b.fq"]
    assert [project.result(f"two/{name}/copy") for name in "ab"] == ["A\n", "B\n"]

    (download,) = project.root.glob("results/.wf/downloads/*/a.fq")
    download.write_text("edited\n")
    assert not project.run().submitted and len(web.asked) == 2
    project.run("--force", "one/a")
    assert project.result("one/a/copy") == "A\n"


@pytest.mark.parametrize("fault", ["cut", 503])
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_download_that_is_cut_short_or_put_off_is_tried_again(project, web, scheme, fault):
    web.files, web.faults = {"/bucket/reads.fq": READS}, [fault]
    fetch(project, f"{web.url if scheme == 'http' else 's3:/'}/bucket/reads.fq")
    assert copied(project) == READS
    assert len(web.asked) == 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_half_a_download_is_not_used_by_the_next_run(project, web, how):
    web.files, web.faults = {"/reads.fq": READS}, ["stall"]
    process = project.start("run", "pipeline.yaml", "--set", f"url={web.url}/reads.fq")
    eventually(
        lambda: any(path.stat().st_size for path in project.root.glob("results/.wf/downloads/*.partial"))
    )
    process.send_signal(how)
    project.finish(process, status=130 if how == signal.SIGINT else -how)
    assert not project.has("copy")
    fetch(project, f"{web.url}/reads.fq")
    assert copied(project) == READS


def test_a_missing_file_fails_only_its_own_task_and_is_not_asked_for_again(project, web, ftp):
    web.files = {"/here": b"here\n"}
    urls = {
        "here": f"{web.url}/here",
        "web": f"{web.url}/gone",
        "s3": "s3://bucket/gone",
        "ftp": f"{ftp.url}/gone",
    }
    project.write("samples.csv", "sample,reads\n" + "".join(f"{name},{url}\n" for name, url in urls.items()))
    project.pipeline("""
        tables: {samples: {file: samples.csv, paths: [reads]}}
        steps:
          copy:
            each: [sample]
            run: cp ${{ reads }} copy
    """)
    done = project.run(status=1)
    assert done.counted("failed") == {"copy": 3} and project.result("copy/here/copy") == "here\n"
    why = {failure["task"]: failure["message"] for failure in done.json["failures"]}
    assert f"{web.url}/gone failed: the server has no such file" in why["copy/web"]
    assert "s3://bucket/gone failed: the server has no such file" in why["copy/s3"]
    assert "No such file" in why["copy/ftp"] and "trying again" not in done.err


def test_the_address_and_the_bytes_are_passed_on_as_they_are(project, web):
    path = "/a::b/my%20reads[1].fq.gz?sig=a%2Fb%3D&x=.gz"
    web.files = {path: gzip.compress(READS)}
    fetch(project, web.url + path.replace("%20", " "))
    assert copied(project) == web.files[path]
    assert project.result("copy/name").endswith(".fq.gz\n")


def test_https_checks_the_certificate(project):
    need_tools("openssl")
    key, certificate = project.scratch / "key.pem", project.scratch / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    words = [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(words, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with serving(context) as server:
        server.files = {"/reads.fq": READS}
        refusal = fetch(project, f"{server.url}/reads.fq", status=1).err
        assert "certificate verify failed" in refusal and "trying again" not in refusal
        project.env["SSL_CERT_FILE"] = str(certificate)
        fetch(project, f"{server.url}/reads.fq")
    assert copied(project) == READS


def test_ftp_notices_a_short_file_that_the_server_calls_complete(project, ftp):
    (ftp.folder / "run 1#5.cram").write_bytes(READS)
    ftp.stand_ins = [project.write("half", READS[:1000])]
    done = fetch(project, f"{ftp.url}/run%201#5.cram")
    assert "cut short at 1,000 of 300,000 bytes; trying again" in done.err
    assert copied(project) == READS


def test_a_password_logs_in_and_is_left_out_of_the_progress(project, ftp):
    (ftp.folder / "reads.fq").write_bytes(READS)
    done = fetch(project, ftp.url.replace("//", "//lab:p%40ss@") + "/reads.fq")
    assert copied(project) == READS
    assert "download of ftp://lab@127" in done.err and "p%40ss" not in done.err


def test_s3_is_signed_with_the_users_keys(project, web):
    web.files = {"/bucket/reads.fq": READS}
    project.write("aws-credentials", "[default]\naws_access_key_id=MYKEY\naws_secret_access_key=secret\n")
    fetch(project, "s3://bucket/reads.fq")
    assert copied(project) == READS and "Credential=MYKEY/" in web.signatures[0]


def test_s3_never_asks_a_metadata_service(project, web):
    """Both services are the test's own server here, which would see the request."""
    web.files = {"/bucket/reads.fq": READS}
    del project.env["AWS_EC2_METADATA_DISABLED"]
    project.env |= {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{web.url}/role", "AWS_DEFAULTS_MODE": "auto"}
    fetch(project, "s3://bucket/reads.fq")
    assert copied(project) == READS and web.signatures == [None]

    role = "role_arn=arn:aws:iam::123456789012:role/reader\ncredential_source=Ec2InstanceMetadata\n"
    project.write("aws-config", f"[default]\n{role}")
    assert "uses this machine's role" in fetch(project, "s3://bucket/other.fq", status=1).err
    assert web.asked == ["/bucket/reads.fq"]


def test_an_unknown_scheme_is_refused_before_anything_runs(project):
    assert "wf fetches http, https, ftp, s3" in project.errors("--set", "url=gopher://127.0.0.1/reads.fq")


class Pauses(list):
    """Stands for the event that stops a download, and notes each pause instead of waiting."""

    def is_set(self):
        return False

    def wait(self, seconds):
        self.append(seconds)


def download(project, url):
    """The content of an address, and the pauses that it took."""
    one, pauses = Download(str(project.scratch), url), Pauses()
    one.make(lambda text: None, pauses)
    return Path(one.path).read_bytes(), pauses


PAGE, HTML = b"\n<!DOCTYPE html><html><p>Hello", {"Content-Type": "text/html; charset=utf-8"}
PACKED, GZIP = gzip.compress(READS), {"Content-Encoding": "gzip"}
NOON = "Mon, 01 Jan 2024 12:00:{} GMT"


@pytest.mark.parametrize(
    ("answer", "pause"),
    [
        ((202, {}, b""), 1),
        ((429, {"Retry-After": "90"}, b""), 90),
        ((503, {"Retry-After": NOON.format(40), "Date": NOON.format(10)}, b""), 30),
        ((503, {"Retry-After": "soon"}, b""), 1),
        ((200, {"Transfer-Encoding": "chunked"}, b"2\r\nAC\r\n"), 1),
        ((200, {}, PACKED[:1000]), 1),
        ((200, GZIP | {"Content-Length": "1000"}, PACKED[:1000]), 1),
    ],
)
def test_an_answer_that_may_pass_is_waited_out(project, web, answer, pause):
    web.files, web.faults = {"/a.fq": READS}, [answer]
    assert download(project, f"{web.url}/a.fq") == (READS, [pause])


@pytest.mark.parametrize(
    ("name", "answer", "why"),
    [
        *(("a.fq", (status, {}, b""), f"answered {status}") for status in (204, 206, 300, 302, 304, 403)),
        ("a.fq", (429, {"Retry-After": "86400"}, b""), "asks for 86,400 s"),
        ("a.fq", (302, {"Location": "file:///a.fq"}, b""), "does not follow"),
        ("a.fq", (200, {"Content-Encoding": "br"}, b"x"), "compressed it with br"),
        ("a.fq", (200, HTML, PAGE), "a web page"),
        ("get?id=7", (200, HTML, PAGE + b'<input type="password">'), "a web page"),
        (f"a.fq#md5={'0' * 32}", (200, {}, b"A"), f"{hashlib.md5(b'A').hexdigest()}.*{'0' * 32}"),
    ],
)
def test_what_is_not_the_file_fails_at_once_and_is_not_kept(project, web, name, answer, why):
    web.faults = [answer]
    with pytest.raises(ProvisionError, match=why):
        download(project, f"{web.url}/{name}")
    assert len(web.asked) == 1
    assert not any(path.is_file() for path in (project.scratch / "downloads").rglob("*"))


@pytest.mark.parametrize(
    ("name", "headers", "sent", "kept"),
    [
        ("a.fq", GZIP, PACKED, READS),
        ("a.bam", GZIP, PACKED, PACKED),
        ("a.fq.gz", GZIP, gzip.compress(PACKED), PACKED),
        ("a.fq", HTML, b">a", b">a"),
        ("a.html", HTML, PAGE, PAGE),
        ("empty.bed", {"Content-Length": "0"}, b"", b""),
        (f"a.txt#sha1={hashlib.sha1(PAGE).hexdigest().upper()}", HTML, PAGE, PAGE),
    ],
    ids=range(7),
)
def test_the_file_is_kept_as_its_name_says(project, web, name, headers, sent, kept):
    web.faults = [(200, headers, sent)]
    assert download(project, f"{web.url}/{name}") == (kept, [])


def test_redirects_are_followed_as_written_and_a_password_stays_with_its_server(project, web, ftp):
    (ftp.folder / "a.fq").write_bytes(READS)
    signed = "/cdn/%7Ea?type=text%2Fplain&sig=1"
    with serving() as other:
        web.faults = [(302, {"Location": place}, b"") for place in (web.url + signed, other.url + signed)]
        other.faults = [(301, {"Location": f"{ftp.url}/a.fq"}, b"")]
        assert download(project, web.url.replace("//", "//lab:pass@") + "/a.fq") == (READS, [])
    assert (web.asked, other.asked) == (["/a.fq", signed], [signed])
    assert all(web.signatures) and other.signatures == [None]


def test_a_whole_file_is_kept_although_ftps_control_connection_has_dropped(project):
    def serve():
        with main.accept()[0] as control, control.makefile("r") as lines:
            control.sendall(b"220 ready\r\n")
            port = "{},{}".format(*divmod(main.getsockname()[1], 256))
            replies = {"PASV": f"227 (127,0,0,1,{port})", "RETR": "150 sending", "SIZE": "213 4"}
            for line in lines:
                control.sendall(f"{replies.get(line[:4], '200 ok')}\r\n".encode())
                if line.startswith("RETR"):
                    break
        with main.accept()[0] as data:
            data.sendall(b"ACGT")

    with socket.create_server(("127.0.0.1", 0)) as main:
        threading.Thread(target=serve, daemon=True).start()
        assert download(project, f"ftp://127.0.0.1:{main.getsockname()[1]}/a.fq") == (b"ACGT", [])


def test_s3_does_not_join_the_halves_of_two_versions(project, web):
    web.files = {"/bucket/a.fq": READS}
    about = {
        "Content-Length": str(len(READS)),
        "ETag": '"then"',
        "Last-Modified": "Thu, 01 Jan 1970 00:00:00 GMT",
    }
    web.faults = [(200, about, b"x" * 100_000)]
    fetch(project, "s3://bucket/a.fq")
    assert copied(project) == READS


@pytest.mark.parametrize(
    ("ending", "why"), [("/a#sha256=abc", "64 hexadecimal"), ("/a#crc32=1", "one of md5"), (":x/a", "port")]
)
def test_a_malformed_address_is_refused(ending, why):
    assert why in why_not_fetchable(f"http://127.0.0.1{ending}")


def test_a_malformed_password_is_not_shown(project):
    assert "SECRET" not in project.errors("--set", "url=ftp://lab:SECRET/x@127.0.0.1/a.fq")


def test_a_new_checksum_fetches_again(project, web):
    for content in (b"old", b"new"):
        web.files = {"/a.fq": content}
        fetch(project, f"{web.url}/a.fq#sha256={hashlib.sha256(content).hexdigest()}")
        assert (copied(project), project.result("copy/name")) == (content, "a.fq\n")


def test_secrets_are_kept_nowhere_and_may_be_renewed(project, web):
    def signed(number, file=7):
        path = f"/a.fq?id={file}&Expires={number}&Signature=SECRET{number}"
        web.files[path] = READS
        return web.url.replace("//", f"//lab:SECRET{number}@") + path

    project.pipeline(COPY.replace("{type: file}", f'{{type: file, default: "{signed(0)}"}}'))
    web.faults = [403]
    said = [fetch(project, signed(1), status=1), fetch(project, signed(1)), fetch(project, signed(2))]
    assert not said[-1].submitted
    said += [project.run("--force", "copy"), fetch(project, signed(3, file=8))]
    assert said[-1].submitted and len(web.asked) == 3
    said += [project.wf("logs", "results/copy/copy"), project.wf("report", "--crate", "results/crate")]
    said.append(project.wf("report", "--html", "results/report.html"))
    assert not any("SECRET" in done.out + done.err for done in said)
    for path in (project.root / "results").rglob("*"):
        assert b"SECRET" not in bytes(path) + (path.read_bytes() if path.is_file() else b""), path


def test_the_first_releases_signed_addresses_are_reused_and_can_then_be_renewed(project):
    """Never regenerate the stored files. The server that they came from is gone."""
    for path, text in json.loads(
        Path(__file__).with_name("signed_by_first_release.json").read_text()
    ).items():
        project.write(path, text.encode())
    project.edit("pipeline.yaml", "sig=short", "sig=renewed")
    assert not project.run().submitted
    assert project.run("--force", "many").submitted == {"many": 1}
    assert project.result("many/o") == "ACGT\n" * 2


def test_the_first_releases_results_outlast_their_signatures(project):
    for path, text in json.loads(
        Path(__file__).with_name("signed_by_first_release.json").read_text()
    ).items():
        project.write(path, text.encode())
    assert not project.run().submitted
    project.write("pipeline.yaml", (project.root / "pipeline.yaml").read_text().replace("sig=", "sig=new"))
    assert not project.run().submitted
