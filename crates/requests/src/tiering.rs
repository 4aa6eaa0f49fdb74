//! The tiered store's policy without the bytes, run for many sizes of `--ram` at once.
//!
//! Every size behaves alike until it is full, so a size gets its own model only then.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use serde::Serialize;
use unladen_disk::store::{Blocks, kept_for_the_hot};
use unladen_host::sync::Lock;

const SMALLEST_RAM: u64 = 1 << 20;
/// Two for each doubling, so they reach down to 1/256 of what is stored.
const MOST_MODELS: usize = 16;
const STEPS_AT_ONCE: usize = 1 << 15;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct HitRate {
    pub ram_bytes: u64,
    /// Of the bytes read from stored blocks or written, the share that was in memory already.
    pub hit_rate: f64,
}

pub struct Models {
    full: Arc<Mutex<VecDeque<Model>>>,
    /// Each model takes many steps in a row, while its state is in the processor's cache, and on a
    /// thread that works beside the one that reads the log.
    steps: Vec<Step>,
    worker: Option<JoinHandle<()>>,
    /// The smallest size that has room for everything so far, and its misses.
    ample_ram: u64,
    first_writes: u64,
}

enum Step {
    Touch { slot: u32, blocks: Blocks, bytes: usize, sample_bits: u32 },
    Discard { slot: u32, blocks: Blocks },
}

impl Default for Models {
    fn default() -> Self {
        let (full, steps) = Default::default();
        Self { full, steps, worker: None, ample_ram: SMALLEST_RAM, first_writes: 0 }
    }
}

impl Models {
    /// Before a write of `new` bytes, after which `stored` will be.
    pub fn grow(&mut self, new: u64, stored: u64, chunks: impl Iterator<Item = Blocks> + Clone) {
        while stored + kept_for_the_hot(self.ample_ram as usize) as u64 > self.ample_ram {
            self.catch_up();
            let mut full = self.full.locked();
            if full.len() == MOST_MODELS {
                full.pop_front();
            }
            full.push_back(Model::holding(
                &Vec::from_iter(chunks.clone()),
                self.ample_ram,
                self.first_writes,
            ));
            self.ample_ram += 1 << (self.ample_ram.ilog2() - 1);
        }
        self.first_writes += new;
    }

    pub fn touch(&mut self, slot: u32, blocks: Blocks, sample_bits: u32) {
        if !blocks.is_empty() {
            self.add(Step::Touch { slot, blocks, bytes: blocks.bytes(), sample_bits });
        }
    }

    pub fn discard(&mut self, slot: u32, blocks: Blocks) {
        self.add(Step::Discard { slot, blocks });
    }

    fn add(&mut self, step: Step) {
        self.steps.push(step);
        if self.steps.len() == STEPS_AT_ONCE {
            let work = self.next_work();
            self.worker = std::thread::Builder::new().spawn(work.clone()).map_err(|_| work()).ok();
        }
    }

    fn catch_up(&mut self) {
        self.next_work()();
    }

    /// Waits for the work before it.
    fn next_work(&mut self) -> impl Fn() + Clone + Send + use<> {
        if let Some(Err(panic)) = self.worker.take().map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
        let steps = Arc::new(std::mem::replace(&mut self.steps, Vec::with_capacity(STEPS_AT_ONCE)));
        let full = self.full.clone();
        move || {
            full.locked()
                .iter_mut()
                .for_each(|model| steps.iter().for_each(|step| model.take(step)))
        }
    }

    pub fn finish(mut self, accessed: u64) -> Vec<HitRate> {
        self.catch_up();
        let full = self.full.locked();
        let misses = full.iter().map(|model| (model.ram, model.missed));
        let rates =
            misses.chain([(self.ample_ram, self.first_writes)]).map(|(ram_bytes, missed)| {
                HitRate { ram_bytes, hit_rate: (1.0 - missed as f64 / accessed as f64).max(0.0) }
            });
        rates.filter(|_| self.first_writes > 0).collect()
    }
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Tiers {
    resident: Blocks,
    touched: Blocks,
}

struct Model {
    ram: u64,
    missed: u64,
    /// By the chunks in the sample, as is all that follows.
    used: usize,
    chunks: Vec<Tiers>,
    is_on_face: Vec<bool>,
    /// The clock's face, before its hand and after it.
    ahead: VecDeque<u32>,
    passed: VecDeque<u32>,
}

impl Model {
    fn holding(chunks: &[Blocks], ram: u64, missed: u64) -> Self {
        Self {
            ram,
            missed,
            used: chunks.iter().map(|chunk| chunk.bytes()).sum(),
            chunks: chunks
                .iter()
                .map(|&stored| Tiers { resident: stored, touched: stored })
                .collect(),
            is_on_face: vec![true; chunks.len()],
            ahead: (0..chunks.len() as u32).collect(),
            passed: VecDeque::new(),
        }
    }

    fn take(&mut self, step: &Step) {
        match *step {
            Step::Touch { slot, blocks, bytes, sample_bits } => {
                self.touch(slot, (blocks, bytes), sample_bits)
            }
            Step::Discard { slot, blocks } => {
                if let Some(tiers) = self.chunks.get_mut(slot as usize) {
                    self.used -= (tiers.resident & blocks).bytes();
                    *tiers = Tiers {
                        resident: tiers.resident - blocks,
                        touched: tiers.touched - blocks,
                    };
                }
            }
        }
    }

    /// Counting bits is slow, so `blocks` come with their size.
    fn touch(&mut self, slot: u32, (blocks, bytes): (Blocks, usize), sample_bits: u32) {
        let index = slot as usize;
        if self.chunks.len() <= index {
            self.chunks.resize(index + 1, Tiers::default());
            self.is_on_face.resize(index + 1, false);
        }
        let Tiers { resident, touched } = self.chunks[index];
        let missing = blocks - resident;
        self.chunks[index].touched |= blocks;
        if missing.is_empty() {
            return;
        }
        let bytes = if (blocks & resident).is_empty() { bytes } else { missing.bytes() };
        let earned = missing & touched;
        self.missed += (bytes as u64) << sample_bits;
        let [size, kept] = [self.ram as usize, kept_for_the_hot(self.ram as usize)]
            .map(|bytes| bytes >> sample_bits);
        if self.used + bytes + kept <= size {
            self.load(index, missing, bytes);
        } else if !earned.is_empty() {
            let bytes = if earned == missing { bytes } else { earned.bytes() };
            if size.checked_sub(bytes).is_some_and(|most| self.evict_to(most)) {
                self.load(index, earned, bytes);
            }
            self.chunks[index].touched |= blocks;
        }
        if !std::mem::replace(&mut self.is_on_face[index], true) {
            self.ahead.push_back(slot);
        }
    }

    fn load(&mut self, index: usize, blocks: Blocks, bytes: usize) {
        self.chunks[index].resident |= blocks;
        self.used += bytes;
    }

    fn evict_to(&mut self, most: usize) -> bool {
        while self.used > most {
            if self.ahead.is_empty() {
                std::mem::swap(&mut self.ahead, &mut self.passed);
            }
            let Some(slot) = self.ahead.pop_front() else { return false };
            let tiers = &mut self.chunks[slot as usize];
            let cold = tiers.resident - std::mem::take(&mut tiers.touched);
            if !cold.is_empty() {
                self.used -= cold.bytes();
                tiers.resident -= cold;
            }
            match tiers.resident.is_empty() {
                true => self.is_on_face[slot as usize] = false,
                false => self.passed.push_back(slot),
            }
        }
        true
    }
}
