"""Asking the coordinator's proxy as a site would, and explaining each way that this can fail.

Flower gives one error code for a wrong authority, a wrong host name and an unknown key.
"""

import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx

from base.arrays import Json
from base.errors import FedkinError, UnreachableError
from fedkin.deploy import keys
from fedkin.deploy.kits import CARDS_ROUTE, SiteKit, card_name

_TIMEOUT_SECONDS = 10
#: How far a node's clock may be from the SuperLink's before its signatures are refused.
_AHEAD_SECONDS, _BEHIND_SECONDS = 5, 300
#: OpenSSL's reasons to refuse a certificate.
_OUT_OF_DATE, _OTHER_HOST = (9, 10), (62, 64)


class UnregisteredError(FedkinError):
    pass


@dataclass(frozen=True)
class Proxy:
    address: str
    authority: Path
    host: str = ""
    """The name to expect in its certificate, if that is not the address's."""

    def reach(self) -> str:
        """Check that the proxy and its SuperLink answer.

        An unsigned request to a fleet route is refused by the SuperLink itself.
        """
        status = self._ask("POST", "/v1/fleet/pull-messages").status_code
        if status in (502, 503, 504):
            raise UnreachableError(
                f"The proxy at {self.address} answers, but its SuperLink does not. "
                "The coordinator must start it."
            )
        if status != httpx.codes.UNAUTHORIZED:
            raise FedkinError(
                f"{self.address} answers with HTTP {status}, unlike a SuperLink that checks keys. "
                "Check the port with the coordinator."
            )
        return f"{self.address} answers{self._way}, with a certificate of the kit's authority"

    def guards(self) -> str:
        if self._ask("POST", "/v1/control/list-runs").status_code != httpx.codes.FORBIDDEN:
            raise FedkinError(
                f"{self.address} passes Flower's control routes, so whoever reaches it can run "
                "code on every site. The coordinator must expose the kit's proxy, and never the "
                "SuperLink."
            )
        return "nobody can start a run through it"

    def clock(self) -> str:
        sent = datetime.now(UTC)
        theirs = parsedate_to_datetime(self._ask("GET", "/").headers["date"])
        # The header is cut to whole seconds, and was written while the request was under way.
        ahead, behind = (sent - theirs).total_seconds() - 1, theirs - datetime.now(UTC)
        if ahead > _AHEAD_SECONDS or behind.total_seconds() > _BEHIND_SECONDS:
            raise FedkinError(
                f"This clock is {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} the "
                f"coordinator's, and Flower allows {_AHEAD_SECONDS} s ahead or {_BEHIND_SECONDS} s "
                "behind. Set both by NTP: timedatectl set-ntp true"
            )
        return "close enough to the coordinator's"

    def card(self, kit: SiteKit) -> Json:
        """Return what the coordinator has on record for a site's key."""
        key, site = keys.as_registered(keys.load_node_key(kit.key).public_key()), kit.settings.site
        answer = self._ask("GET", CARDS_ROUTE + card_name(key))
        if answer.status_code != httpx.codes.OK:
            raise UnregisteredError(
                f"The key {kit.key} is not registered with the coordinator. They need its public "
                f"key as sites/{site}.pub in their running kit, as `fedkin deploy add` writes it. "
                "If they have just added it, try again in a moment."
            )
        card: Json = answer.json()
        if card["site"] != site:
            raise FedkinError(
                f"The key {kit.key} is registered as {card['site']!r}, and {kit.FILE} says "
                f"{site!r}. Correct `site` there, or use the key of {site!r}."
            )
        return card

    @property
    def _way(self) -> str:
        """Name any web proxy on the way, without its password."""
        if not (url := getproxies().get("https")) or proxy_bypass(self.address):
            return ""
        return f" through the web proxy {url.rpartition('@')[2]}"

    def _ask(self, method: str, route: str) -> httpx.Response:
        keys.load_certificate(self.authority)
        trust = ssl.create_default_context(cafile=self.authority)
        headers = {"content-type": "application/protobuf"}
        extensions = {"sni_hostname": self.host} if self.host else {}
        url = f"https://{self.address}{route}"
        try:
            with httpx.Client(verify=trust, timeout=_TIMEOUT_SECONDS) as client:
                return client.request(method, url, headers=headers, extensions=extensions)
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> FedkinError:
        if isinstance(error, httpx.ProxyError) and str(error).startswith("4"):
            # Waiting would not help, and to repeat a wrong password may lock its account.
            remedy = "Have its administrator allow CONNECT to this host and port."
            if str(error).startswith("407"):
                remedy = (
                    f"Give its user and password in {SiteKit.FILE}, as web-proxy = "
                    '"http://USER:PASSWORD@HOST:PORT". It must accept Basic authentication.'
                )
            return FedkinError(f"{self.address} may not be reached{self._way} ({error}). {remedy}")
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if not isinstance(cause, ssl.SSLCertVerificationError):
            return UnreachableError(
                f"{self.address} cannot be reached{self._way} ({error}). Check the address, that "
                "the coordinator's proxy is up, that firewalls allow this port and, at a site, "
                f"`web-proxy` in {SiteKit.FILE}."
            )
        if cause.verify_code in _OTHER_HOST:
            return FedkinError(
                f"The coordinator's certificate is not for the host name "
                f"{self.host or self.address.rpartition(':')[0]!r}. Use a name that it is for, or "
                "have them add this one to `hosts` and run `fedkin deploy renew`."
            )
        if cause.verify_code in _OUT_OF_DATE:
            return FedkinError(
                f"By this clock, the coordinator's {cause.verify_message}. Check the clock; if it "
                "is right, they must run `fedkin deploy renew`."
            )
        return FedkinError(
            f"The certificate of {self.address} was not issued by the authority in "
            f"{self.authority}. Get this deployment's ca.crt from the coordinator; a proxy that "
            "inspects TLS must let this address through."
        )
