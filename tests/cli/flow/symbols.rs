//! Names for addresses, from each kind of file, and from files that do not fit.

use std::fs;
use std::path::PathBuf;

use ptcorr_hosted::images::ImagePaths;
use ptcorr_hosted::symbols::{Symbol, Symbols};
use ptcorr_tests::images::{Binary, Sideband};
use tempfile::TempDir;

const LINKED: u64 = 0xffff_ffff_8100_0000;
const HOST: u64 = 0xffff_ffff_a6c0_0000;
const GUEST: u64 = 0xffff_ffff_bb80_0000;
const MODULE: u64 = 0xffff_ffff_c046_b000;

fn kernel(base: u64) -> Binary {
    Binary::new(base, &["startup", "schedule", "io_serial_out", "native_write_msr"])
}

fn module(base: u64) -> Binary {
    Binary::new(base, &["vmx_vcpu_run", "vmx_vmexit"])
}

fn host_kallsyms(base: u64, module_base: u64) -> String {
    kernel(base).kallsyms(None) + &module(module_base).kallsyms(Some("kvm_intel"))
}

/// A recording in a folder, as `perf record --kcore` makes, beside the user's files.
struct Bench(TempDir);

impl Bench {
    fn new(add: impl FnOnce(&mut Sideband)) -> Self {
        let mut sideband = Sideband::default();
        sideband.kernel(&kernel(HOST));
        sideband.kernel_build_id(&kernel(HOST));
        sideband.module("/lib/modules/6.1/kvm-intel.ko.xz", &module(MODULE));
        add(&mut sideband);
        let this = Self(TempDir::new().unwrap());
        this.put("perf.data/data", sideband.pt.finish());
        this
    }

    fn put(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    fn paths(&self) -> ImagePaths {
        let (cache, root) = (self.0.path().join("cache"), self.0.path().join("root"));
        ImagePaths { build_id_cache: Some(cache), symfs: Some(root), ..ImagePaths::default() }
    }

    /// The names that `ask` gets, with `-` for none, and the notes.
    fn ask<const N: usize>(
        &self,
        paths: ImagePaths,
        ask: impl FnOnce(Symbols<'_>) -> ([Option<Symbol>; N], Vec<String>),
    ) -> ([String; N], String) {
        let input = ptcorr_hosted::open(self.0.path().join("perf.data")).unwrap();
        let recording = input.recording().unwrap();
        let (names, notes) = ask(Symbols::new(&input, &recording, paths));
        (names.map(|name| name.map_or("-".to_owned(), |name| name.to_string())), notes.join("\n"))
    }

    /// One address in the host's kernel, and one in its module.
    fn host(&self, paths: ImagePaths) -> ([String; 2], String) {
        self.ask(paths, |symbols| {
            ([HOST + 0x5a, MODULE + 0x40].map(|at| symbols.host(None, at, None)), symbols.notes())
        })
    }

    /// One address in each of two VMs.
    fn guests(&self, paths: ImagePaths) -> ([String; 2], String) {
        self.ask(paths, |symbols| {
            ([444, 369].map(|pid| symbols.guest(Some(pid), GUEST + 0x88, None)), symbols.notes())
        })
    }

    fn with_kallsyms(&self, text: impl AsRef<[u8]>) -> ([String; 2], String) {
        self.host(ImagePaths { kallsyms: Some(self.put("given", text)), ..self.paths() })
    }
}

const BOTH: [&str; 2] = ["schedule+0x1a", "vmx_vmexit+0x0"];
const CACHED: &str = "cache/.build-id/b1/b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1";

#[track_caller]
fn assert_names<const N: usize>((names, notes): ([String; N], String), expected: [&str; N], note: &str) {
    assert_eq!(names, expected, "{notes}");
    assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{notes}");
}

#[test]
fn the_host_is_named_from_what_perf_saved() {
    for place in ["perf.data/kcore_dir/kallsyms", &format!("{CACHED}/kallsyms")] {
        let bench = Bench::new(|_| {});
        assert_names(bench.host(bench.paths()), ["-", "-"], "");
        bench.put(place, host_kallsyms(HOST, MODULE));
        assert_names(bench.host(bench.paths()), BOTH, "");
    }
}

#[test]
fn kallsyms_is_read_as_people_save_it() {
    let (bench, clean) = (Bench::new(|_| {}), host_kallsyms(HOST, MODULE));
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.replace('\n', "\r\n\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(' ', "\t").replace("ffff", "FFFF"),
        clean.replace('\t', "    "),
        format!("$ sudo cat /proc/kallsyms\n{clean}"),
        format!("\u{feff}{}", clean.trim_end()),
        clean.lines().skip(6).chain(clean.lines().take(6)).map(|line| format!(" {line} \n")).collect(),
    ];
    for text in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_names(bench.with_kallsyms(text), BOTH, "");
    }
}

#[test]
fn kallsyms_of_another_boot_is_moved_with_its_modules() {
    let names = Bench::new(|_| {}).with_kallsyms(host_kallsyms(GUEST, MODULE + 0x5000));
    assert_names(names, BOTH, "given is from another boot");
}

#[test]
fn cut_kallsyms_gives_no_wrong_name() {
    let (bench, whole) = (Bench::new(|_| {}), host_kallsyms(HOST, MODULE));
    let (kernel_end, second_line) = (whole.find("_etext").unwrap(), whole.find('\n').unwrap());
    for length in second_line..kernel_end + 5 {
        assert_names(bench.with_kallsyms(&whole[..length]), ["-", "-"], "given is not used: it is cut short");
    }
    assert_names(bench.with_kallsyms(&whole[..kernel_end + 7]), [BOTH[0], "-"], "lacks the module kvm_intel");
    assert_names(bench.with_kallsyms(&whole[..whole.len() - 16]), ["-", "-"], "cut short");
}

#[test]
fn foreign_kallsyms_gives_no_name() {
    let bench = Bench::new(|_| {});
    let guests = kernel(GUEST).kallsyms(None) + &module(MODULE).kallsyms(Some("virtio_blk"));
    let longer = Binary::new(GUEST, &["other"; 100]).kallsyms(None);
    for text in [guests, longer] {
        assert_names(bench.with_kallsyms(text), ["-", "-"], "given is not used: it is from another machine");
    }
    let hidden = "0000000000000000 T _text\n0000000000000000 T _etext\n";
    assert_names(bench.with_kallsyms(hidden), ["-", "-"], "as root");
    assert_names(bench.with_kallsyms("hello\n"), ["-", "-"], "no line such as");
}

#[test]
fn vmlinux_is_moved_to_where_it_ran_if_it_is_the_one() {
    let bench = Bench::new(|_| {});
    let with =
        |file: &[u8]| bench.host(ImagePaths { vmlinux: Some(bench.put("vmlinux", file)), ..bench.paths() });
    let mut vmlinux = kernel(LINKED);
    assert_names(with(&vmlinux.elf()), [BOTH[0], "-"], "");
    assert_names(with(&vmlinux.elf()[..0x1020]), ["-", "-"], "vmlinux is not used: it is cut short");
    vmlinux.build_id[0] = 0;
    assert_names(with(&vmlinux.elf()), ["-", "-"], "vmlinux is not used: it is not the file that ran");
}

#[test]
fn each_way_to_give_a_guests_kernel_works() {
    const NAME: &str = "io_serial_out+0x8";
    let bench = Bench::new(|sideband| sideband.pt.comm(444, 444, "qemu"));
    let given =
        |pid, path: &PathBuf| ImagePaths { guest_kernels: vec![(pid, path.clone())], ..bench.paths() };
    let kallsyms = bench.put("mount/444/proc/kallsyms", kernel(GUEST).kallsyms(None));
    let (folder, mount) = (kallsyms.parent().unwrap().to_owned(), bench.0.path().join("mount"));
    assert_names(bench.guests(given(None, &kallsyms)), [NAME, NAME], "");
    assert_names(bench.guests(given(Some(444), &folder)), [NAME, "-"], "");
    assert_names(bench.guests(ImagePaths { guest_mount: Some(mount), ..bench.paths() }), [NAME, "-"], "");
    assert_names(bench.guests(given(Some(445), &folder)), ["-", "-"], "no such process");
    assert_names(bench.guests(given(None, &folder.join("typo"))), ["-", "-"], "typo is not used");

    let other_boot = bench.put("db/kallsyms", kernel(HOST).kallsyms(None));
    assert_names(bench.guests(given(None, &other_boot)), ["-", "-"], "db/kallsyms has no code at");
    bench.put("db/kcore", kernel(GUEST).kcore());
    assert_names(bench.guests(given(None, &other_boot)), ["-", "-"], "from another kernel or boot than");

    bench.put("perf.data/kcore_dir__369/kallsyms", kernel(GUEST).kallsyms(None));
    assert_names(bench.guests(bench.paths()), ["-", NAME], "");
}

#[test]
fn a_guest_whose_text_only_overlaps_the_files_gets_no_name() {
    let bench = Bench::new(|_| {});
    let guest_kernels = vec![(None, bench.put("web", kernel(GUEST).kallsyms(None)))];
    let names = bench.ask(ImagePaths { guest_kernels, ..bench.paths() }, |symbols| {
        // The first VM also runs in a module.
        let exits = [(444, 0x88), (444, 65 << 20), (369, 0x88), (369, 2 << 20)];
        let symbols =
            symbols.with_guest_addresses(move || exits.map(|(pid, at)| (Some(pid), GUEST + at)).to_vec());
        ([444, 369].map(|pid| symbols.guest(Some(pid), GUEST + 0x88, None)), symbols.notes())
    });
    assert_names(names, ["io_serial_out+0x8", "-"], "web has no code at");
}

#[test]
fn a_guests_vmlinux_is_placed_by_the_addresses_that_ran() {
    let bench = Bench::new(|_| {});
    let vmlinux = bench.put("vmlinux", kernel(LINKED).elf());
    let with = |seen: [u64; 3]| {
        bench.ask(ImagePaths { guest_kernels: vec![(None, vmlinux.clone())], ..bench.paths() }, |symbols| {
            let symbols =
                symbols.with_guest_addresses(move || seen.map(|offset| (None, GUEST + offset)).to_vec());
            ([symbols.guest(Some(444), GUEST + 0x88, None)], symbols.notes())
        })
    };
    assert_names(with([0x40, 0x80, 0xc0]), ["io_serial_out+0x8"], "");
    assert_names(with([0x40, 0x81, 0xc1]), ["-"], "do not show where KASLR put it");
}

#[test]
fn a_process_has_the_mappings_of_its_time_and_its_parent() {
    const AT: u64 = 0x7f00_0000_0000;
    let first = Binary::new(0x40_1000, &["main", "_ZN3vmm3runEv"]);
    let second = Binary { build_id: [2; 20], ..Binary::new(0x1000, &["start", "work"]) };
    let bench = Bench::new(|sideband| {
        sideband.mmap(7, 1000, "/bin/first", &first.at(AT));
        sideband.fork(7, 8, 2000);
        sideband.exec(8, 3000);
        sideband.mmap(8, 4000, "/bin/second", &second.at(AT));
    });
    bench.put(&format!("{CACHED}/elf"), first.elf());
    let names = || {
        bench.ask(bench.paths(), |symbols| {
            let asked = [(7, 5000), (8, 2500), (8, 5000), (9, 5000)];
            (asked.map(|(pid, tsc)| symbols.host(Some(pid), AT + 0x41, Some(tsc))), symbols.notes())
        })
    };
    bench.put("root/bin/second", second.elf());
    assert_names(names(), ["vmm::run+0x1", "vmm::run+0x1", "work+0x1", "-"], "");
    bench.put("root/bin/second", first.elf());
    assert_names(names(), ["vmm::run+0x1", "vmm::run+0x1", "-", "-"], "bin/second is not used");
}

#[test]
fn a_guests_merged_records_are_its_own() {
    let program = Binary::new(0x40_1000, &["main"]);
    let bench = Bench::new(|sideband| {
        sideband.merge_guest(444, 445, |guest| {
            guest.kernel(&kernel(GUEST));
            guest.mmap(7, 0, "/bin/server", &program);
        });
    });
    bench.put(&format!("{CACHED}/elf"), program.elf());
    let vmlinux = bench.put("vmlinux", kernel(LINKED).elf());
    let names = bench.ask(ImagePaths { guest_kernels: vec![(None, vmlinux)], ..bench.paths() }, |symbols| {
        use ptcorr_hosted::images::{Machine, Process};
        let in_guest =
            symbols.at(Process { machine: Machine::Guest(Some(444)), pid: Some(7) }, program.base, None);
        let names = [
            in_guest,
            symbols.host(Some(7), program.base, None),
            symbols.guest(Some(444), GUEST + 0x40, None),
        ];
        (names, symbols.notes())
    });
    assert_names(names, ["main+0x0", "-", "schedule+0x0"], "");
}

#[test]
fn code_made_at_run_time_is_named_while_it_is_there() {
    const AT: u64 = 0xffff_ffff_c080_0000;
    let bench = Bench::new(|sideband| {
        sideband.ksymbol(1000, AT, "bpf_prog_one", false);
        sideband.ksymbol(2000, AT, "bpf_prog_one", true);
        sideband.ksymbol(3000, AT, "bpf_prog_two", false);
    });
    let names = bench.ask(bench.paths(), |symbols| {
        ([500, 1500, 2500, 3500].map(|tsc| symbols.host(None, AT + 4, Some(tsc))), symbols.notes())
    });
    assert_names(names, ["-", "bpf_prog_one+0x4", "-", "bpf_prog_two+0x4"], "");
}
