//! Programs that are attached only for some of the time.

use aya::Ebpf;
use aya::programs::Program;
use aya::programs::fentry::FEntryLinkId;
use aya::programs::tp_btf::BtfTracePointLinkId;

/// When a program is attached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Always,
    /// It sees requests begin, unless light probes rest.
    Beginnings,
    /// It follows them from there, likewise.
    Ends,
    /// It shows a worker's start, but fires for the whole host: while requests are handed over.
    Signs,
}

pub enum Link {
    Tracepoint(BtfTracePointLinkId),
    Function(FEntryLinkId),
}

/// Programs by name, each with its link while it is attached.
#[derive(Default)]
pub struct Switches(Vec<(&'static str, Group, Option<Link>)>);

impl Switches {
    pub fn add(&mut self, name: &'static str, group: Group, link: Link) {
        self.0.push((name, group, Some(link)));
    }

    /// Attaches or detaches a group, and tells whether all of it is attached now.
    pub fn set(&mut self, ebpf: &mut Ebpf, group: Group, on: bool) -> bool {
        let mut whole = true;
        for (name, _, link) in self.0.iter_mut().filter(|(_, own, _)| *own == group) {
            if link.is_some() != on {
                *link = match (ebpf.program_mut(name), link.take()) {
                    (Some(Program::BtfTracePoint(program)), None) => {
                        program.attach().ok().map(Link::Tracepoint)
                    }
                    (Some(Program::FEntry(program)), None) => {
                        program.attach().ok().map(Link::Function)
                    }
                    (Some(Program::BtfTracePoint(program)), Some(Link::Tracepoint(id))) => {
                        program.detach(id).ok().and(None)
                    }
                    (Some(Program::FEntry(program)), Some(Link::Function(id))) => {
                        program.detach(id).ok().and(None)
                    }
                    (_, link) => link,
                };
            }
            whole &= link.is_some();
        }
        whole
    }
}
