"""The commands under `fedkin deploy`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Run across hosts: write, check and start the kits.", no_args_is_help=True)

_PRIVATELY = " privately, as it holds their key"

Words = Annotated[list[str] | None, typer.Argument(metavar="[CONFIG.toml] [KEY=VALUE ...]")]
Folder = Annotated[Path, typer.Argument(help="The folder that `fedkin deploy init` wrote.")]
Kit = Annotated[Path, typer.Option(envvar="FEDKIN_KIT", help="The coordinator's kit, or a site's.")]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="A new folder.")],
    host: Annotated[
        list[str],
        typer.Option(help="A name or address by which sites reach the coordinator. Repeatable."),
    ],
    site: Annotated[list[str] | None, typer.Option(help="A site's name. Repeatable.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The one port to open.")] = 8443,
) -> None:
    """Write a kit for the coordinator and one for each site, with keys and certificates."""
    from fedkin.deploy.writing import Deployment

    deployment = Deployment(folder)
    deployment.create(_parted(host), port, _parted(site))
    print(f"{deployment.coordinator.path}: the coordinator's kit. Its README.md says what to do.")
    for name in _parted(site):
        print(f"{deployment.site(name).path}: send it to {name}{_PRIVATELY}.")
    print(f"{folder / 'authority'}: needed only to renew certificates. Keep it somewhere safe.")


@app.command()
def add(
    folder: Folder,
    site: str,
    key: Annotated[
        Path | None, typer.Option(help="The public key of a site that has made its own pair.")
    ] = None,
) -> None:
    """Write a kit for one more site. A running SuperLink registers it within seconds."""
    from fedkin.deploy.writing import Deployment

    kit = Deployment(folder).add(site, key)
    how = ". They add their private key as node.key" if key else _PRIVATELY
    print(f"{kit.path}: send it to {site}{how}.")


@app.command()
def remove(folder: Folder, site: str) -> None:
    """Withdraw a site's key. A running SuperLink shuts its node out within seconds."""
    from fedkin.deploy.writing import Deployment

    Deployment(folder).remove(site)
    print(f"The key of {site} is withdrawn.")


@app.command()
def renew(folder: Folder) -> None:
    """Issue new certificates, for the `hosts` in coordinator.toml. Sites' kits stay as they are."""
    from fedkin.deploy.writing import Deployment

    Deployment(folder).renew()
    print("The certificates are renewed. Restart the SuperLink and the proxy.")


@app.command()
def check(words: Words = None, kit: Kit = Path()) -> None:
    """Test all that a kit needs. At a site, a run's settings say how to read the file."""
    from fedkin.config import merge_words
    from fedkin.deploy import checking
    from fedkin.deploy.kits import open_kit

    failed = False
    for subject, passed, text in checking.check(open_kit(kit), merge_words(words)):
        mark = {True: "ok", False: "FAILED", None: "-"}[passed]
        print(f"{mark:7}{subject}: {text}", flush=True)
        failed |= not passed
    sys.exit(int(failed))


@app.command()
def approve(
    hashes: Annotated[list[str] | None, typer.Argument(help="Those to approve.")] = None,
    kit: Kit = Path(),
) -> None:
    """At a site, show the code that runs have asked for, or approve some by its hash."""
    from base.errors import FedkinError
    from fedkin.deploy.approving import SHORT, Approvals
    from fedkin.deploy.kits import open_site_kit

    site = open_site_kit(kit)
    approvals = Approvals(site.state, site.settings.site)
    asked = approvals.asked()
    for given in hashes or ():
        if not (found := [x for x in asked if len(given) >= SHORT and x.startswith(given.lower())]):
            raise FedkinError(f"No file {given} is waiting. `fedkin deploy approve` shows them.")
        approvals.approve(found[0])
        print(f"Approved {found[0]}. It can read all that the node can.")
    if not hashes:
        for digest, text in asked.items():
            print(text)
            print(f"To let it run, and so read your file: fedkin deploy approve {digest[:SHORT]}\n")
        if not asked:
            print("No file is waiting for approval.")


@app.command()
def key(kit: Kit = Path()) -> None:
    """At a site, make the signing key that other sites pin, and print its fingerprint."""
    from base.files import write_whole
    from client_app.owner import Owner
    from client_app.privacy.signing import fingerprint, signing_key
    from fedkin.deploy import keys
    from fedkin.deploy.kits import open_site_kit

    (site := open_site_kit(kit)).prepare_state()
    if site.signing_key.exists():
        print(f"{site.signing_key} exists. If it came with the kit, delete it and run this again.")
    else:
        keys.new_signing_key(site.signing_key)
        print(f"Made {site.signing_key}. It must never leave this site.")
    public = signing_key(Owner.read(site.node_config)).public_key()
    write_whole(path := site.state / f"{site.settings.site}.pub", keys.openssh(public))
    print(f"Send {path} to the other sites' owners, for their peers/.")
    print(f"Then read them its fingerprint by phone: {fingerprint(public)}")


@app.command()
def start(
    service: Annotated[str, typer.Argument(help="superlink, server or proxy; at a site, node.")],
    kit: Kit = Path(),
) -> None:
    """Run one of a kit's services in the foreground."""
    from base.screen import progress
    from fedkin.deploy import services
    from fedkin.deploy.kits import open_kit

    with progress(quiet=False):
        services.start(open_kit(kit), service)


@app.command(hidden=True)
def demo(folder: Path) -> None:
    """Write the kits and data of the checkout's docker-compose.yml, unless they are there."""
    from fedkin.deploy.demo import write_demo

    write_demo(folder)


def _parted(names: list[str] | None) -> list[str]:
    return [name.strip() for given in names or [] for name in given.split(",")]
