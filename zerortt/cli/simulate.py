"""`zerortt simulate`"""

from typing import Annotated, Any, Literal

import typer

from zerortt.cli.output import print_frame, say
from zerortt.cli.params import Db, Format, RowFormat, RunChoice
from zerortt.store.reader import DEFAULT_DB

_PROBABILITIES = ("p_save_0", "p_save_1", "p_save_2", "failure_rate")

Detail = Literal["policy", "site", "host"]
Published = Annotated[bool, typer.Option("--published", help="Take the inputs that the dissertation prints.")]
Rtt = Annotated[float, typer.Option("--rtt", metavar="MS", help="The round-trip time.")]
Hosts = Annotated[float | None, typer.Option(metavar="N", help="Instead of stored pages: mean TLS hosts of a page.")]
Groups = Annotated[float | None, typer.Option(metavar="N", help="Its mean trust groups.")]
Depth = Annotated[float | None, typer.Option(metavar="N", help="Its mean depth.")]
GroupDepth = Annotated[float | None, typer.Option(metavar="N", help="Its mean depth with one handshake per group.")]

app = typer.Typer(
    no_args_is_help=True,
    help="Run a study's model on stored data or on given values.\n\n\b\nExample:\n  zerortt simulate tfo --published",
)


@app.command()
def tfo(
    db: Db = DEFAULT_DB,
    run: RunChoice = None,
    failure_rate: Annotated[
        list[str] | None, typer.Option(metavar="F,...", help="For each revisit, like 0.393. Default: from a churn run.")
    ] = None,
    secondary_hosts: Annotated[int, typer.Option(metavar="N", help="Asked in parallel after the primary host.")] = 19,
    rtt: Rtt = 60,
    published: Published = False,
    form: RowFormat = Format.TABLE,
) -> None:
    """Round trips that TFO and TCP FOP save a page's revisit when addresses change.

    \b
    Example:
      zerortt simulate tfo --failure-rate 0.393 --secondary-hosts 19 --rtt 60
    """
    _print_result("simulate_tfo", **locals())


@app.command()
def tracking(
    db: Db = DEFAULT_DB,
    run: RunChoice = None,
    lifetime: Annotated[
        list[str] | None, typer.Option(metavar="DURATION", help="Gives a row per user. Default: a sweep of fifty.")
    ] = None,
    prolongation: Annotated[
        bool | None, typer.Option(help="Whether each visit renews the credential. Default: yes; in a sweep, both.")
    ] = None,
    form: RowFormat = Format.TABLE,
) -> None:
    """How long sites can follow the users of a browsing trace through resumption.

    \b
    Example:
      zerortt simulate tracking --lifetime 24h
    """
    _print_result("simulate_tracking", **locals())


@app.command()
def pages(
    db: Db = DEFAULT_DB,
    run: RunChoice = None,
    by: Annotated[Detail, typer.Option(help="Means by policy, each site's figures, or each host's groups.")] = "policy",
    hosts: Hosts = None,
    groups: Groups = None,
    depth: Depth = None,
    group_depth: GroupDepth = None,
    rtt: Rtt = 0,
    zero_rtt: Annotated[bool, typer.Option("--zero-rtt", help="Resume with early data.")] = False,
    full_ms: Annotated[
        float | None, typer.Option(metavar="MS", help="A full handshake without round trips. Default: the study's.")
    ] = None,
    resumed_ms: Annotated[
        float | None, typer.Option(metavar="MS", help="A resumed handshake without round trips.")
    ] = None,
    cpu_full_ms: Annotated[float | None, typer.Option(metavar="MS", help="A peer's CPU for a full handshake.")] = None,
    cpu_resumed_ms: Annotated[float | None, typer.Option(metavar="MS", help="The same for a resumed one.")] = None,
    published: Published = False,
    form: RowFormat = Format.TABLE,
) -> None:
    """Full handshakes, CPU time and delay of page loads with no, same-host and cross-host resumption.

    \b
    Example:
      zerortt simulate pages --rtt 60 --zero-rtt
    """
    _print_result("simulate_pages", **locals())


@app.command()
def tokens(
    db: Db = DEFAULT_DB,
    run: RunChoice = None,
    hosts: Hosts = None,
    groups: Groups = None,
    depth: Depth = None,
    group_depth: GroupDepth = None,
    rtt: Rtt = 90,
    processing_ms: Annotated[float, typer.Option(metavar="MS", help="A handshake without round trips.")] = 40,
    published: Published = False,
    form: RowFormat = Format.TABLE,
) -> None:
    """Retries and delay of page loads over QUIC with shared and out-of-band address validation.

    \b
    Example:
      zerortt simulate tokens --rtt 90
    """
    _print_result("simulate_tokens", **locals())


@app.command()
def quicsocks(
    db: Db = DEFAULT_DB,
    run: RunChoice = None,
    rtt_dns: Annotated[float | None, typer.Option(metavar="MS", help="From the client to its resolver.")] = None,
    rtt_server: Annotated[float | None, typer.Option(metavar="MS", help="From the resolver to the server.")] = None,
    rtt_direct: Annotated[float | None, typer.Option(metavar="MS", help="From the client to the server.")] = None,
    published: Published = False,
    form: RowFormat = Format.TABLE,
) -> None:
    """QUIC connection setup with and without a proxy at the resolver.

    \b
    Example:
      zerortt simulate quicsocks --rtt-dns 30 --rtt-server 30 --rtt-direct 60
    """
    _print_result("simulate_quicsocks", **locals())


def _print_result(simulation: str, form: Format, **options: Any) -> None:
    """Run a simulation with a command's options and print the result. A table is rounded and names its origin once."""
    from zerortt.analysis import simulations

    frame = getattr(simulations, simulation)(**options)
    if form == Format.TABLE:
        say(f"input: {frame['origin'].iloc[0]}")
        frame = frame.drop(columns="origin")
        frame = frame.round({name: 5 if name in _PROBABILITIES else 2 for name in frame})
    print_frame(frame, form)
