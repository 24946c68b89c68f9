from contextlib import suppress

import click

from goalroom.cli.common import session
from goalroom.core.refusal import invalid

_FILE = click.Path(exists=True, dir_okay=False)


@click.command("dashboard")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Anything but loopback needs --cert.")
@click.option("--name", metavar="NAME", help="What browsers call this machine, if not --host.")
@click.option("--cert", type=_FILE, help="Serve with TLS, using this PEM certificate.")
@click.option("--key", type=_FILE, help="The certificate's key, unless its file holds it.")
@click.option("--token-file", type=_FILE, help="Use the token in this file, and do not print it.")
@click.option("--scope", metavar="SCOPE", help="Which goal to show, if several are open.")
def command(
    port: int,
    host: str,
    name: str | None,
    cert: str | None,
    key: str | None,
    token_file: str | None,
    scope: str | None,
) -> None:
    """Serve Mission Control: a live page of what is done, what is stuck and what needs you."""
    from goalroom.ops.views.following import look
    from goalroom.web import access, server

    def announce(address: str) -> None:
        link = f"{address}?token={'TOKEN' if token_file else token}"
        click.echo(f"Mission Control is at {click.style(link, bold=True)}")

    if key and not cert:
        raise invalid("key", "--key goes with a certificate.", "Pass --cert too.")
    token = access.read_token(token_file) if token_file else access.new_token()
    terms = access.access_for(host, name, token, has_tls=bool(cert))
    target = {"scope": scope} if scope else {}
    look(session(), target)  # A bad scope or a blocked store is better reported here than on the page.
    with suppress(KeyboardInterrupt):
        server.serve(
            server.Dashboard(session(), target), terms, (host, port), (cert, key) if cert else None, announce
        )
