"""Each type of connection that an alert goes through, against servers on loopback. No scheduler is needed."""

import json
import threading
from base64 import b64encode
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from airflow.sdk import Connection

from etl_lib import UsageError
from etl_lib.settings.dag import Recipient
from speech_etl_airflow import delivery
from speech_etl_airflow.credentials import storage_credentials
from speech_etl_airflow.delivery import Message, PassingFault, deliver, mail_security, webhook_url
from tests.servers import free_port, tls_context

MESSAGE = Message("calls", "run", "failed", "calls: the task plan failed", "Too many <rejects>.", "/report", "/run")
SECRET = "hush-hush"
LOGIN = {"login": "ana", "password": SECRET}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    certificate = tmp_path_factory.mktemp("tls") / "server.pem"
    return SimpleNamespace(context=tls_context(certificate), certificate=str(certificate))


@pytest.fixture
def trusted(tls, monkeypatch):
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, tls.certificate)


@pytest.fixture
def send(monkeypatch, caplog, capfd):
    """Sends through a connection that is given as a URI or by its fields. Returns the error, if there is one."""

    def send(uri=None, to=(), **fields):
        monkeypatch.setenv("AIRFLOW_CONN_TEAM", uri or json.dumps(fields))
        try:
            return deliver(MESSAGE, Recipient(connection="team", to=to))
        except UsageError as error:
            said = str(error)
        assert SECRET not in f"{said} {caplog.text} {capfd.readouterr()}"
        return said

    return send


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(SimpleNamespace(path=self.path, headers=self.headers, body=json.loads(body)))
        status, content = self.server.answer
        self.send_response(status)
        self.send_header("Location", f"/{SECRET}/elsewhere")
        self.end_headers()
        self.wfile.write(content.encode())

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"<html>")

    def log_message(self, *_):
        pass


@pytest.fixture
def web(tls):
    """A server for each scheme, which keeps what it was sent."""
    with ExitStack() as stack:
        servers = {}
        for scheme in ("http", "https"):
            server = servers[scheme] = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Receiver))
            if scheme == "https":
                server.socket = tls.context.wrap_socket(server.socket, server_side=True)
            server.seen, server.answer, server.address = [], (200, '{"ok": true}'), f"127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
        yield SimpleNamespace(**servers)


@pytest.fixture
def mail(tls):
    """Starts a mail server with one kind of security, which keeps the logins and the recipients that it sees."""
    seen = SimpleNamespace(logins=[], recipients=[])

    class Handler:
        async def handle_RCPT(self, server, session, envelope, address, options):
            envelope.rcpt_tos.append(address)
            return "550 No such mailbox" if address.startswith("nobody") else "250 OK"

        async def handle_DATA(self, server, session, envelope):
            seen.recipients += envelope.rcpt_tos
            return "250 OK"

    def log_in(server, session, envelope, mechanism, given):
        seen.logins.append(given.password.decode())
        refusal = None if given.login == b"ana" else f"535 Wrong password {given.password.decode()}"
        return AuthResult(success=not refusal, handled=False, message=refusal)

    def start(security, **extra):
        options = {"implicit": {"ssl_context": tls.context}, "starttls": {"tls_context": tls.context}}.get(security, {})
        server = Controller(
            Handler(), "127.0.0.1", free_port(), authenticator=log_in, auth_require_tls=False, **options
        )
        server.start()
        stack.callback(server.stop)
        extra["from_email"] = "airflow@example.invalid"
        return {"conn_type": "smtp", "host": "127.0.0.1", "port": server.port, "extra": extra, **LOGIN}

    seen.start = start
    with ExitStack() as stack:
        yield seen


@pytest.mark.parametrize(
    ("fields", "url"),
    [
        ({"conn_type": "https", "host": "a.invalid"}, "https://a.invalid"),
        ({"conn_type": "https", "host": "a.invalid/in?to=http://b", "port": 8}, "https://a.invalid:8/in?to=http://b"),
        ({"uri": "https://ana:key@a.invalid:8443/in/1"}, "https://a.invalid:8443/in/1"),
        ({"uri": "http://https://a.invalid/in"}, "https://a.invalid/in"),
        ({"uri": "http://a.invalid/https"}, "https://a.invalid"),
        ({"uri": "http://a.invalid:443"}, "https://a.invalid:443"),
        ({"conn_type": "http", "host": "a.invalid", **LOGIN}, "https://a.invalid"),
        ({"conn_type": "http", "host": "a.invalid/key"}, "https://a.invalid/key"),
        ({"conn_type": "http", "host": "a.invalid", "extra": '{"X-Key": "1"}'}, "https://a.invalid"),
        ({"conn_type": "http", "host": "a.invalid", "port": 81, "extra": '{"timeout": 5}'}, "http://a.invalid:81"),
        ({"conn_type": "http", "host": "http://a.invalid/key", **LOGIN}, "http://a.invalid/key"),
        ({"conn_type": "http", "host": "a.invalid", "schema": "http", **LOGIN}, "http://a.invalid"),
        ({"conn_type": "http", "host": "localhost", **LOGIN}, "http://localhost"),
    ],
)
def test_a_webhooks_address(fields, url):
    assert webhook_url(Connection(conn_id="team", **fields)) == url


def test_a_connection_of_type_https_is_never_sent_plain_http(send, web, trusted):
    assert send(f"https://ana:{SECRET}@{web.https.address}/in?X-Key=1") is None
    (request,) = web.https.seen
    assert request.headers["Authorization"] == "Basic " + b64encode(f"ana:{SECRET}".encode()).decode()
    assert (request.path, request.headers["X-Key"], request.body["event"]) == ("/in", "1", "failed")

    assert "SSL" in send(conn_type="https", host=web.http.address, **LOGIN)
    assert "Make them agree" in send(conn_type="https", host=f"http://{web.http.address}", **LOGIN)
    assert not web.http.seen


def test_a_private_certificate_can_be_named_in_the_connection(send, web, tls):
    assert send(conn_type="https", host=web.https.address, extra={"verify": tls.certificate}) is None
    assert len(web.https.seen) == 1


def over_https(kind, address):
    return {
        "https": {"conn_type": "https", "host": f"{address}/{SECRET}"},
        "slackwebhook": {"conn_type": "slackwebhook", "host": address, "password": f"T0/{SECRET}"},
        "slack": {"conn_type": "slack", "password": SECRET, "extra": {"base_url": f"https://{address}/"}, "to": "#a"},
    }[kind]


@pytest.mark.parametrize("kind", ["https", "slackwebhook", "slack"])
def test_each_web_service_is_told_only_behind_a_trusted_certificate(send, web, kind, request, monkeypatch):
    monkeypatch.setattr("slack_sdk.http_retry.handler.RetryHandler.can_retry", lambda *_, **__: False)  # it pauses
    assert "certificate verify failed" in send(**over_https(kind, web.https.address))
    assert "Connection refused" in send(**over_https(kind, f"127.0.0.1:{free_port()}"))
    assert not web.https.seen
    request.getfixturevalue("trusted")
    assert send(**over_https(kind, web.https.address)) is None
    assert "calls: the task plan failed. Too many" in web.https.seen[0].body["text"]


@pytest.mark.parametrize(
    ("kind", "answer", "said"),
    [
        ("https", (403, f"/{SECRET} is closed"), "answered 403 Forbidden"),
        ("https", (302, ""), "give the final address"),
        ("https", (307, ""), "give the final address"),
        ("slackwebhook", (404, f"no_service {SECRET}"), "no_service"),
        ("slackwebhook", (302, ""), "led to a web page"),
        ("slack", (200, '{"ok": false, "error": "channel_not_found"}'), "channel_not_found"),
    ],
)
def test_an_alert_that_did_not_arrive_is_an_error_with_the_cause(send, web, trusted, kind, answer, said):
    web.https.answer = answer
    assert said in send(**over_https(kind, web.https.address))
    assert len(web.https.seen) == 1


@pytest.mark.parametrize("kind", ["https", "slackwebhook", "slack"])
@pytest.mark.parametrize(("status", "may_pass"), [(500, True), (429, True), (404, False)])
def test_a_servers_answer_is_named_and_says_whether_to_try_again(web, trusted, monkeypatch, kind, status, may_pass):
    web.https.answer, fields = (status, '{"ok": false}'), over_https(kind, web.https.address)
    recipient = Recipient(connection="team", to=fields.pop("to", ()))
    monkeypatch.setenv("AIRFLOW_CONN_TEAM", json.dumps(fields))
    with pytest.raises(UsageError, match=f"^the server answered {status}") as caught:
        deliver(MESSAGE, recipient)
    assert isinstance(caught.value, PassingFault) == may_pass


def test_a_header_that_cannot_be_sent_is_not_quoted(send, web):
    assert "header" in send(conn_type="http", host=web.http.address, extra={"X-Key": f"{SECRET}\n"})


@pytest.mark.parametrize(
    ("rest", "implicit", "starttls"),
    [
        ("", True, False),
        (":465", True, False),
        (":587", False, True),
        (":25", False, True),
        (":587?disable_ssl=false&disable_tls=false", False, True),
        (":465?disable_ssl=true", False, True),
        (":994?disable_tls=True", True, False),
        (":25?disable_ssl=true&disable_tls=true", False, False),
    ],
)
def test_the_port_chooses_the_kind_of_tls_unless_the_connection_does(rest, implicit, starttls):
    assert mail_security(Connection(conn_id="team", uri=f"smtp://a.invalid{rest}")) == (implicit, starttls)


@pytest.mark.parametrize("security", ["starttls", "implicit"])
def test_mail_is_sent_only_behind_a_trusted_certificate(send, mail, security, request, monkeypatch):
    fields = mail.start(security)
    if security == "implicit":
        monkeypatch.setattr(delivery, "_IMPLICIT_TLS_PORTS", (fields["port"],))  # only root may listen on 465
    assert "certificate verify failed" in send(to="a@example.invalid", **fields)
    request.getfixturevalue("trusted")
    assert not mail.logins
    assert send(to="a@example.invalid", **fields) is None
    assert (set(mail.logins), mail.recipients) == ({SECRET}, ["a@example.invalid"])


def test_a_mail_server_without_tls_gets_no_password(send, mail):
    said = send(to="a@example.invalid", **mail.start("none"))
    assert "STARTTLS extension not supported" in said
    assert "using implicit TLS on port" in send(to="a@example.invalid", **mail.start("none", disable_tls=True))
    assert not mail.logins


def test_a_refused_login_or_address_is_named(send, mail, trusted):
    fields = mail.start("starttls")
    assert "Wrong password ***" in send(to="a@example.invalid", **fields | {"login": "eve"})
    assert "from_email" in send(to="a@example.invalid", **fields | {"extra": {}})
    said = send(to="nobody@example.invalid, a@example.invalid", **fields)
    assert ("nobody@" in said, "No such mailbox" in said, mail.recipients) == (True, True, ["a@example.invalid"])


@pytest.mark.parametrize(
    ("uri", "said"),
    [(f"generic://ana:{SECRET}@", "type aws or google_cloud_platform"), ("aws://127.0.0.1:9", "endpoint_url")],
)
def test_a_storage_connection_that_would_be_ignored_is_refused(monkeypatch, uri, said):
    monkeypatch.setenv("AIRFLOW_CONN_STORE", uri)
    with pytest.raises(UsageError, match=said):
        storage_credentials("store")
