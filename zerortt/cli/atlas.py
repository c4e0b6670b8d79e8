"""`zerortt atlas`"""

from pathlib import Path
from typing import Annotated

import typer

from zerortt.cli.output import print_records, say
from zerortt.cli.params import Db, Format, Prefixes, RowFormat, RunName, Server, Whoami
from zerortt.cli.progress import meter
from zerortt.cli.summary import print_atlas_summary
from zerortt.store.reader import DEFAULT_DB

Campaign = Annotated[Path, typer.Argument(metavar="CAMPAIGN.toml")]

app = typer.Typer(
    no_args_is_help=True,
    help="Measure with RIPE Atlas how far clients are from their resolvers."
    "\n\n\b\nExample:\n  zerortt atlas plan configs/atlas.toml",
)


@app.command()
def plan(campaign: Campaign, form: RowFormat = Format.TABLE) -> None:
    """Show a campaign's measurements and credits. It needs no key and spends nothing.

    \b
    Example:
      zerortt atlas plan configs/atlas.toml
    """
    from zerortt.atlas.commands import plan_campaign
    from zerortt.atlas.plan import Stage

    print_records(Stage, plan_campaign(campaign), form)


@app.command()
def run(
    campaign: Campaign,
    max_credits: Annotated[
        int, typer.Option(metavar="N", min=0, help="The most to spend, over all runs of this campaign.")
    ],
    db: Annotated[Path | None, typer.Option("--db", metavar="FILE", help="Instead of the file's db.")] = None,
    prefixes: Prefixes = None,
) -> None:
    """Run a campaign, or go on with it. The API key comes from the variable RIPE_ATLAS_KEY.

    \b
    Example:
      zerortt atlas run configs/atlas.toml --max-credits 80000 --prefixes routeviews.pfx2as.gz
    """
    from zerortt.atlas.commands import run_campaign

    try:
        with meter() as progress:
            print_atlas_summary(*run_campaign(campaign, db, max_credits, prefixes or (), progress))
    except KeyboardInterrupt:
        say("interrupted: the same command goes on from here, and pays for nothing twice")
        raise


@app.command()
def fetch(
    measurements: Annotated[list[int], typer.Argument(metavar="ID")],
    db: Db = DEFAULT_DB,
    name: RunName = None,
    prefixes: Prefixes = None,
    whoami: Whoami = None,
    server: Server = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Trust these roots instead of Mozilla's.")
    ] = None,
) -> None:
    """Store the results of existing ping and DNS measurements. It costs no credits.

    \b
    Example:
      zerortt atlas fetch 9182135 --prefixes routeviews.pfx2as.gz
    """
    from zerortt.atlas import commands
    from zerortt.ingest.atlas import AtlasImportOptions

    print_atlas_summary(
        db, commands.fetch(measurements, db, AtlasImportOptions.of(prefixes or (), whoami or (), server), name, ca_file)
    )


@app.command()
def zone(
    name: Annotated[str, typer.Argument(metavar="ZONE")],
    listen: Annotated[
        list[str], typer.Option(metavar="IP[:PORT]", help="On UDP and TCP; port 53 unless given. Repeatable.")
    ],
    ns: Annotated[
        str | None, typer.Option(metavar="NAME", help="This server's name in the delegation. Default: ns.ZONE.")
    ] = None,
    address: Annotated[
        list[str] | None, typer.Option(metavar="IP", help="Its public address, if not that of --listen.")
    ] = None,
    spare_bytes: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, help="Bytes a second by which UDP answers to one network may exceed its queries."
        ),
    ] = 1000,
) -> None:
    """Serve a zone in which every name has the address of whoever asks.

    \b
    Example:
      zerortt atlas zone whoami.example.com --listen 192.0.2.53
    """
    from zerortt.atlas.zone import serve

    serve(
        name, listen, ns, address or (), spare_bytes, lambda: say(f"serving {name} on {', '.join(listen)} until Ctrl-C")
    )
