//! Whether a dump holds formatter frames, how they are laid out, and where it holds something else.
//!
//! Any bytes can be read as frames, and then name dozens of sources. What gives them away is the reserved IDs, which no
//! formatter sends.

use std::convert::Infallible;
use std::ops::Range;

use ptcorr_core::coresight::{BARRIER, Deformatter, Event, FRAME_LEN, Framing, Run, SyncFinder};

/// Arm's DSTREAM probe ends each block of its capture with 8 bytes of its own.
const DSTREAM_BLOCK: usize = 512;
const DSTREAM_PAYLOAD: usize = 504;
/// The IDs above the sources' that a formatter does send.
const FLUSH_ID: u8 = 0x7b;
const TRIGGER_ID: u8 = 0x7d;
/// Unframed ETM trace shows a reserved ID about every 250 bytes, and random bytes every 40.
const MAX_NOISE_SPACING: u64 = 2048;
/// Fewer different reserved IDs than this are taken for damaged bytes among sound frames.
const MIN_NOISE_IDS: u32 = 3;
/// Noise reaches this many mean spacings beyond its outermost reserved IDs, but for once in 3000 times.
const NOISE_MARGIN: u64 = 8;
/// From this many sources on, a dump is suspect if it is text, or if they take turns faster than a funnel lets them.
const MANY_SOURCES: u32 = 6;
const MIN_MEAN_RUN: u64 = 3;
/// Sources with fewer bytes than this in all are slivers. The ends of a true dump cut one or two so short.
const SLIVER_BYTES: u64 = 8;
const MANY_SLIVERS: usize = 3;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum DumpLayout {
    Memory,
    Port,
    Dstream,
}

impl DumpLayout {
    /// Passes on each event with its offset among the frames. Returns the bytes of a last, cut frame.
    pub(super) fn walk<E>(
        self,
        dump: &[u8],
        mut visit: impl FnMut(u64, Event) -> Result<(), E>,
    ) -> Result<usize, E> {
        let mut deformatter =
            Deformatter::new(if self == Self::Memory { Framing::Memory } else { Framing::Port });
        let payload = if self == Self::Dstream { DSTREAM_PAYLOAD } else { DSTREAM_BLOCK };
        for block in dump.chunks(DSTREAM_BLOCK) {
            let mut bytes = &block[..payload.min(block.len())];
            while let Some(event) = deformatter.next(&mut bytes) {
                visit(deformatter.offset(), event)?;
            }
        }
        Ok(deformatter.pending())
    }

    fn for_each(self, dump: &[u8], mut visit: impl FnMut(u64, Event)) {
        let Ok(_) = self.walk::<Infallible>(dump, |offset, event| {
            visit(offset, event);
            Ok(())
        });
    }
}

/// Reserved IDs that lie close together.
struct Cluster {
    span: Range<u64>,
    count: u64,
    ids: u128,
}

impl Cluster {
    fn noise(&self) -> Option<Range<u64>> {
        let spacing = (self.span.end - self.span.start) / (self.count - 1).max(1);
        let margin = (spacing.max(FRAME_LEN as u64) * NOISE_MARGIN).min(MAX_NOISE_SPACING);
        (self.ids.count_ones() >= MIN_NOISE_IDS)
            .then(|| self.span.start.saturating_sub(margin)..self.span.end + margin)
    }
}

/// A dump, as read in one layout.
pub(super) struct Frames {
    pub(super) layout: DumpLayout,
    /// Reserved IDs and losses of a port's sync. The right layout has the fewest.
    pub(super) faults: u64,
    /// Where bytes may be no frames, as in the part of a sink that was never written. In order.
    noise: Vec<Range<u64>>,
    /// A bit for each source that shows outside the noise.
    sources: u128,
    /// It shows sources, but they are figments.
    pub(super) is_unframed: bool,
}

impl Frames {
    pub(super) fn judge(dump: &[u8], layout: DumpLayout) -> Self {
        let (faults, noise) = find_noise(dump, layout);
        let mut frames = Self { layout, faults, noise, sources: 0, is_unframed: false };
        let (mut runs, mut syncs) = (0, 0);
        let (mut lengths, mut finders) = ([0; 1 << 7], vec![SyncFinder::new(); 1 << 7]);
        layout.for_each(dump, |offset, event| {
            let Event::Data(run) = event else { return };
            let Some(id) = run.source() else { return };
            syncs += count_syncs(&mut finders[usize::from(id)], run.bytes());
            if frames.noise_at(offset).is_none() {
                frames.sources |= 1 << id;
                lengths[usize::from(id)] += run.bytes().len() as u64;
                runs += 1;
            }
        });
        let bytes: u64 = lengths.iter().sum();
        let noise_bytes: u64 = frames.noise.iter().map(|it| it.end - it.start).sum();
        let is_mostly_noise = noise_bytes > dump.len() as u64 / 2;
        let is_text = || str::from_utf8(dump).is_ok();
        frames.is_unframed = match frames.sources.count_ones() {
            0 => is_mostly_noise,
            count => count >= MANY_SOURCES && (is_mostly_noise || bytes < runs * MIN_MEAN_RUN || is_text()),
        };
        let slivers = lengths.iter().filter(|length| (1..SLIVER_BYTES).contains(*length)).count();
        frames.is_unframed |= syncs == 0 && slivers >= MANY_SLIVERS;
        // Frames cut most A-syncs apart, so that the dump shows fewer than its sources do.
        frames.is_unframed |= count_syncs(&mut SyncFinder::new(), dump) > syncs;
        frames
    }

    pub(super) fn has_sources(&self) -> bool {
        self.sources != 0 && !self.is_unframed
    }

    pub(super) fn noise_at(&self, offset: u64) -> Option<&Range<u64>> {
        self.noise.get(self.noise.partition_point(|it| it.end <= offset)).filter(|it| it.contains(&offset))
    }

    /// Whether sound frames could hold this run.
    pub(super) fn vouches_for(&self, run: &Run) -> bool {
        reserved_id(run).is_none() && run.source().is_none_or(|id| self.sources >> id & 1 == 1)
    }
}

/// Whether what a sink wrote to memory is a source's own bytes.
pub(super) fn is_unframed(bytes: &[u8]) -> bool {
    Frames::judge(bytes, DumpLayout::Memory).is_unframed
}

/// Whether the dump has a port's frame syncs, which in memory come only as barriers.
pub(super) fn has_frame_syncs(dump: &[u8]) -> bool {
    let frames = dump.as_chunks::<FRAME_LEN>().0.iter().filter(|&frame| *frame != BARRIER);
    frames.flat_map(|frame| frame.array_windows::<4>()).any(|word| BARRIER.starts_with(word))
}

fn reserved_id(run: &Run) -> Option<u8> {
    run.id().filter(|&id| run.source().is_none() && ![0, FLUSH_ID, TRIGGER_ID].contains(&id))
}

fn find_noise(dump: &[u8], layout: DumpLayout) -> (u64, Vec<Range<u64>>) {
    let (mut faults, mut clusters) = (0, Vec::<Cluster>::new());
    layout.for_each(dump, |offset, event| match event {
        Event::Data(run) if let Some(id) = reserved_id(&run) => {
            faults += 1;
            match clusters.last_mut().filter(|last| offset - last.span.end <= MAX_NOISE_SPACING) {
                Some(last) => {
                    (last.span.end, last.count, last.ids) = (offset, last.count + 1, last.ids | 1 << id)
                }
                None => clusters.push(Cluster { span: offset..offset, count: 1, ids: 1 << id }),
            }
        }
        Event::SyncLost => faults += 1,
        _ => {}
    });
    (faults, clusters.iter().filter_map(Cluster::noise).collect())
}

fn count_syncs(finder: &mut SyncFinder, bytes: &[u8]) -> usize {
    let ends_sync = |byte: &&u8| finder.feed(&[**byte]).inspect(|_| *finder = SyncFinder::new()).is_some();
    bytes.iter().filter(ends_sync).count()
}
