"""Sends one alert through one Airflow connection: mail, Slack or a webhook.

The providers' hooks do the logging in. Left to their defaults, they would post to a connection of type `https` over
plain HTTP, and try both kinds of TLS at once on a mail server. So this module decides how each server is reached.
"""

import html
import json
import re
import socket
from base64 import b64encode
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret

from etl_lib.errors import UsageError
from etl_lib.settings.dag import Event, Recipient
from etl_lib.wording import shorten

_SCHEMES = ("http", "https")
_WEBHOOK_SECONDS = 60
_SHORTEST_SECRET = 6  # characters; to hide shorter values would garble every message
_IMPLICIT_TLS_PORTS = (465, 2465, 8465)  # the standard one, and those that mail services offer where it is blocked
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
# Any other extra may be a secret, such as a header with a token.
_PUBLIC_EXTRAS = {"from_email", "auth_type", "ssl_context", "verify", "verify_ssl", "cert", "timeout"}
_PUBLIC_EXTRAS |= {"stream", "trust_env", "check_response", "allow_redirects", "max_redirects"}


@dataclass(frozen=True)
class Message:
    dag_id: str
    run_id: str
    event: Event
    subject: str
    text: str
    link: str  # to the report, or else to the Dataset tab
    run_link: str
    log_link: str | None = None  # to the log of the task that failed

    @property
    def links(self) -> dict[str, str]:
        labelled = {"Details": self.link, "Run": self.run_link, "Log": self.log_link}
        return {label: link for label, link in labelled.items() if link}


class PassingFault(UsageError):
    """The server could not be reached, or could not take the message just now."""


def deliver(message: Message, recipient: Recipient) -> None:
    """Send the message, or raise UsageError with the cause, which quotes no secret of the connection."""
    try:
        connection = Connection.get(recipient.connection)
    except AirflowNotFoundException:
        raise UsageError("Airflow has no such connection") from None
    except Exception as error:  # its message may quote the connection
        raise UsageError(f"Airflow could not give the connection ({type(error).__name__})") from None
    secrets = _secrets(connection)
    mask_secret(list(secrets))  # the providers log errors too
    try:
        _send(message, connection, recipient.to)
    except ImportError as error:
        raise UsageError(f'{error.name} is not installed: in a clone of speech-etl, pip install ".[alerts]"') from None
    except Exception as error:
        cause = _cause(error)
        for secret in secrets:
            cause = cause.replace(secret, "***")
        kind = PassingFault if _may_pass(error) else UsageError
        raise kind(shorten(" ".join(cause.split()).rstrip("."), 500)) from None


def _send(message: Message, connection: Connection, to: Sequence[str]) -> None:
    kind = connection.conn_type
    if kind in ("smtp", "email") and to:
        _mail(message, connection, to)
    elif kind == "slackwebhook":
        _post_to_slack_webhook(message, connection)
    elif kind == "slack" and len(to) == 1:
        _post_to_slack(message, connection, to[0])
    elif kind in _SCHEMES:
        _post_to_webhook(message, connection)
    else:
        raise UsageError(
            f"its type is {kind}. Give one of type smtp, with addresses in `to`; slack, with one channel in `to`; "
            "slackwebhook; https; or http"
        )


def mail_security(connection: Connection) -> tuple[bool, bool]:
    """Tell whether to use implicit TLS, and whether STARTTLS. If the connection disables neither, its port decides."""
    # In a connection that was given as a URI, `false` is text, which the hook would take for true.
    extras = (str(connection.extra_dejson.get(name)).lower() for name in ("disable_ssl", "disable_tls"))
    implicit, starttls = (value not in ("true", "1", "yes") for value in extras)
    if implicit and starttls:
        implicit = not connection.port or connection.port in _IMPLICIT_TLS_PORTS
        starttls = not implicit
    return implicit, starttls


def _mail(message: Message, connection: Connection, addresses: Sequence[str]) -> None:
    from airflow.providers.smtp.hooks.smtp import SmtpHook

    implicit, starttls = mail_security(connection)
    # The hook's retries have no pause, and put "please run connect() first" in the place of the first error.
    extra = connection.extra_dejson | {"disable_ssl": not implicit, "disable_tls": not starttls, "retry_limit": 0}
    hook = _with_connection(SmtpHook(), connection, extra=json.dumps(extra))
    links = " · ".join(f'<a href="{html.escape(link)}">{label}</a>' for label, link in message.links.items())
    content, problems, kind, tried = f"<p>{html.escape(message.text)}</p><p>{links}</p>", [], UsageError, False
    try:
        with hook:
            tried = True  # from here on, another try could send a mail twice
            for address in addresses:  # one by one, or the hook would not tell of a refused address among good ones
                try:
                    hook.send_email_smtp(to=address, subject=message.subject, html_content=content)
                except OSError as error:
                    problems.append(_cause(error))
    except Exception as error:
        security = "implicit TLS" if implicit else "STARTTLS" if starttls else "no TLS"
        problems.append(f"{_cause(error)} (using {security} on port {connection.port or 'default'})")
        kind = PassingFault if _may_pass(error) and not tried else UsageError
    if problems:
        raise kind("; ".join(dict.fromkeys(problems)))


def webhook_url(connection: Connection) -> str:
    """Return the connection's address, with HTTPS unless plain HTTP was spelt out or can give nothing away."""
    host, schema = (connection.host or "").strip(), connection.schema or ""
    address = urlsplit(host if re.match(r"\w+://", host) else f"//{host}")
    stated = address.scheme
    if schema.lower() in _SCHEMES:
        stated = stated or schema.lower()
    elif schema:  # Airflow puts the path of a connection's URI there
        address = address._replace(path=f"{address.path.rstrip('/')}/{schema}")
    if not address.hostname:
        raise UsageError("it has no host")
    if connection.port and not address.port:
        address = address._replace(netloc=f"{address.netloc}:{connection.port}")
    if connection.conn_type == "https" and stated == "http":
        raise UsageError("its type is https, but its host or schema says http. Make them agree")
    could_leak = _private_values(connection) and not _LOOPBACK.fullmatch(address.hostname or "")
    usual = "https" if connection.conn_type == "https" or address.port == 443 or could_leak else "http"
    return address._replace(scheme=stated or usual).geturl()


def _post_to_webhook(message: Message, connection: Connection) -> None:
    from airflow.providers.http.hooks.http import HttpHook

    url = webhook_url(connection)
    body = {name: getattr(message, name) for name in ("dag_id", "run_id", "event", "link", "run_link", "log_link")}
    with _with_connection(HttpHook(), connection, host=url, port=None).get_conn() as session:
        answer = session.post(
            url,
            json=body | {"text": f"{message.subject}. {message.text}"},
            timeout=float(connection.extra_dejson.get("timeout") or _WEBHOOK_SECONDS),
            allow_redirects=False,  # most would drop the message, and any could carry a header to another server
            verify=session.verify,  # these two would otherwise give way to the environment's
            proxies=session.proxies,
        )
    if answer.status_code >= 300:
        remedy = ". Redirects are not followed, so give the final address" if answer.is_redirect else ""
        raise _refusal(answer.status_code, f"{answer.reason}{remedy}")


def _post_to_slack(message: Message, connection: Connection, channel: str) -> None:
    from airflow.providers.slack.hooks.slack import SlackHook
    from slack_sdk.errors import SlackApiError

    body = {"channel": channel, "text": _slack_text(message)}
    try:
        SlackHook(slack_conn_id=connection.conn_id).call("chat.postMessage", json=body)
    except SlackApiError as error:
        raise _refusal(error.response.status_code, str(error.response.get("error", ""))) from None


def _post_to_slack_webhook(message: Message, connection: Connection) -> None:
    from airflow.providers.slack.hooks.slack_webhook import SlackWebhookHook

    answer = SlackWebhookHook(slack_webhook_conn_id=connection.conn_id).client.send(text=_slack_text(message))
    if answer.status_code != 200:
        raise _refusal(answer.status_code, answer.body)
    if answer.body.lstrip().startswith("<"):  # Slack's client follows a redirect without the message
        raise UsageError("its address led to a web page, and not to a webhook")


def _refusal(status: int, reason: str) -> UsageError:
    kind = PassingFault if status >= 500 or status in (408, 429) else UsageError
    return kind(f"the server answered {status} {reason}")


def _slack_text(message: Message) -> str:
    """Escape the text: to Slack, < > and & make links and mentions."""
    links = " · ".join(f"<{link}|{label}>" for label, link in message.links.items())
    return f"{html.escape(f'{message.subject}. {message.text}', quote=False)} {links}"


def _with_connection(hook: Any, connection: Connection, **fields: object) -> Any:
    """Make the hook use the connection with these fields changed."""
    changed = copy(connection)
    for name, value in fields.items():
        setattr(changed, name, value)
    hook.get_connection = lambda _: changed
    return hook


def _first_error(error: BaseException) -> BaseException:
    """Return the first error of the chain, such as a refused certificate. Those that wrap it quote the address."""
    while not isinstance(error, UsageError) and (inner := error.__cause__ or error.__context__):
        error = inner
    return error


def _may_pass(error: BaseException) -> bool:
    return isinstance(_first_error(error), PassingFault | ConnectionError | TimeoutError | socket.gaierror)


def _cause(error: BaseException) -> str:
    if isinstance(error := _first_error(error), UnicodeError):  # its message would quote the character
        return "its login, its password or an address has a character that the protocol does not allow"
    return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"


def _private_values(connection: Connection) -> list[str]:
    """Return the password, the extras, and all of the address but its server: a webhook's path is often its key."""
    values = [str(value) for name, value in connection.extra_dejson.items() if name not in _PUBLIC_EXTRAS]
    values += re.split(r"^(?:\w+://)?(?:([^/]*)@)?[^/?]*/?", connection.host or "")
    values += [connection.password or "", "" if str(connection.schema).lower() in _SCHEMES else connection.schema or ""]
    return [value for value in values if value]


def _secrets(connection: Connection) -> list[str]:
    """Return what no message may quote, longest first. An error may quote only a piece of a value, or encode it."""
    pieces = (piece for value in _private_values(connection) for piece in (value, *re.findall(r"[\w~+-]+", value)))
    found = {piece for piece in pieces if len(piece) >= _SHORTEST_SECRET}
    if password := connection.password:
        logins = (password, f"{connection.login}:{password}", f"\0{connection.login}\0{password}")
        found |= {password, *(b64encode(login.encode()).decode() for login in logins)}
    return sorted(found, key=len, reverse=True)
