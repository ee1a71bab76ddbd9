//! Tracing data, which describes a recording's tracepoints, and their samples. All is little-endian.
//!
//! ```
//! use ptcorr_tests::sim::tracing_data::{Format, tracing_data};
//!
//! let format = Format::new("kvm:kvm_entry", 7, &["u32 vcpu_id", "u64 rip"]);
//! assert!(format.text().contains("\tfield:u64 rip;\toffset:16;\tsize:8;\tsigned:0;\n"));
//! assert_eq!(format.raw(4201, &[("vcpu_id", 3)])[8], 3);
//! assert!(tracing_data(&[format]).starts_with(b"\x17\x08\x44tracing"));
//! ```

use crate::perf_writer::Fields;

const COMMON_FIELDS: [&str; 4] =
    ["u16 common_type", "u8 common_flags", "u8 common_preempt_count", "int common_pid"];

#[derive(Clone, Debug)]
struct Member {
    declaration: String,
    name: String,
    offset: usize,
    size: usize,
    signed: bool,
}

/// The format of one tracepoint.
#[derive(Clone, Debug)]
pub struct Format {
    /// As perf spells it, such as `kvm:kvm_exit`.
    pub name: String,
    /// The `config` of its attr.
    pub id: u16,
    /// What follows `print fmt: `. By default it shows each field by name.
    pub print: String,
    members: Vec<Member>,
    size: usize,
}

impl Format {
    /// Lays out fields as C would. Each is such as `u32 port`, `int pid`, `bool valid` or `char comm[16]`.
    pub fn new(name: &str, id: u16, declarations: &[&str]) -> Self {
        let (mut members, mut end) = (Vec::new(), 0_usize);
        for declaration in COMMON_FIELDS.iter().chain(declarations) {
            let (kind, name) = declaration.rsplit_once(' ').expect("a type and a name");
            let (name, count) =
                name.strip_suffix(']').and_then(|it| it.split_once('[')).unwrap_or((name, "1"));
            let width = match kind {
                "u8" | "bool" | "char" => 1,
                "u16" => 2,
                "u32" | "int" | "unsigned int" => 4,
                "u64" | "long" | "unsigned long" => 8,
                _ => panic!("the size of {kind} is unknown"),
            };
            let (offset, size) =
                (end.next_multiple_of(width), width * count.parse::<usize>().expect("a length"));
            let (declaration, signed) = ((*declaration).to_owned(), matches!(kind, "int" | "long"));
            members.push(Member { declaration, name: name.to_owned(), offset, size, signed });
            end = offset + size;
        }
        let (mut labels, mut values) = (Vec::new(), String::new());
        for Member { declaration, name, size, .. } in &members[COMMON_FIELDS.len()..] {
            let conversion = match size {
                _ if declaration.starts_with("char") => "%s",
                8 => "0x%llx",
                _ => "%u",
            };
            labels.push(format!("{name}={conversion}"));
            values += &format!(", REC->{name}");
        }
        let print = format!("\"{}\"{values}", labels.join(" "));
        Self { name: name.to_owned(), id, print, members, size: end }
    }

    /// The same with one field left out of the description. The others keep their places.
    pub fn without(mut self, field: &str) -> Self {
        self.members.retain(|member| member.name != field);
        self
    }

    fn system_and_event(&self) -> (&str, &str) {
        self.name.split_once(':').expect("a system and a name")
    }

    /// As tracefs has it.
    pub fn text(&self) -> String {
        let lines = |members: &[Member]| -> String {
            let line = |Member { declaration, offset, size, signed, .. }: &Member| {
                format!(
                    "\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{};\n",
                    u8::from(*signed)
                )
            };
            members.iter().map(line).collect()
        };
        let (common, own) = self.members.split_at(COMMON_FIELDS.len());
        let (name, id, print) = (self.system_and_event().1, self.id, &self.print);
        format!("name: {name}\nID: {id}\nformat:\n{}\n{}\nprint fmt: {print}\n", lines(common), lines(own))
    }

    /// A sample's raw data. Fields with no value are 0, and values with no field are dropped.
    pub fn raw(&self, tid: u32, values: &[(&str, u64)]) -> Vec<u8> {
        let mut raw = vec![0; self.size];
        for (field, value) in
            [("common_type", self.id.into()), ("common_pid", tid.into())].iter().chain(values)
        {
            self.put(&mut raw, field, &value.to_le_bytes());
        }
        raw
    }

    /// Puts as many bytes as fit into a field, if there is one of that name.
    pub fn put(&self, raw: &mut [u8], field: &str, bytes: &[u8]) {
        if let Some(member) = self.members.iter().find(|member| member.name == field) {
            let len = member.size.min(bytes.len());
            raw[member.offset..][..len].copy_from_slice(&bytes[..len]);
        }
    }
}

/// The contents of the feature section, or of the record in pipe form.
pub fn tracing_data(formats: &[Format]) -> Vec<u8> {
    const PAGE_HEADER: &str = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
        \tfield: long commit;\toffset:8;\tsize:8;\tsigned:1;\n\
        \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
        \tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;\n";
    let sized = |fields: Fields, text: &str| fields.u64(text.len() as u64).raw(text.as_bytes());
    // After the version: little-endian, the size of a long, and of a page.
    let mut data = Fields::new(false).raw(b"\x17\x08\x44tracing0.6\0").raw(&[0, 8]).u32(4096);
    data = sized(data.raw(b"header_page\0"), PAGE_HEADER);
    data = sized(data.raw(b"header_event\0"), "");
    let systems = formats.chunk_by(|one, other| one.system_and_event().0 == other.system_and_event().0);
    // The 0 counts ftrace's own events.
    data = data.u32(0).u32(systems.clone().count() as u32);
    for system in systems {
        data = data.raw(system[0].system_and_event().0.as_bytes()).raw(&[0]).u32(system.len() as u32);
        data = system.iter().fold(data, |data, format| sized(data, &format.text()));
    }
    // No kallsyms, printk formats or command lines.
    data.u32(0).u32(0).u64(0).bytes
}
