//! Names for a place in a guest's code, and for what it accesses.

use ptcorr_core::tracepoint::Access;
use ptcorr_hosted::text::Hex;
use serde::Serialize;

use super::exit_tally::Site;
use super::tallies::Tallies;

#[derive(Clone, Default, Serialize)]
pub(super) struct SiteReport {
    guest_ip: Option<Hex>,
    pub(super) guest_symbol: Option<String>,
}

impl SiteReport {
    /// The symbol, or else the address.
    pub(super) fn text(&self) -> Option<String> {
        self.guest_symbol.clone().or_else(|| self.guest_ip.map(|ip| ip.to_string()))
    }
}

impl Tallies<'_> {
    pub(super) fn site(&self, vcpu: usize, site: Option<Site>) -> SiteReport {
        let guests = &self.source.guests;
        let pid = guests.vms()[guests.vcpus()[vcpu].vm].pid;
        let symbol = site
            .filter(|site| !site.is_nested)
            .and_then(|site| self.source.symbols.guest(pid, site.ip, None));
        SiteReport {
            guest_ip: site.map(|site| Hex(site.ip)),
            guest_symbol: symbol.map(|symbol| symbol.to_string()),
        }
    }
}

pub(in crate::activity::pt) fn access_name(access: Access) -> String {
    match access.name() {
        Some(name) => format!("{access} ({})", name.to_string_lossy()),
        None => access.to_string(),
    }
}
