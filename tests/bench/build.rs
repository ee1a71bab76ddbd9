fn main() {
    cc::Build::new().file("src/libipt.c").opt_level(2).compile("libipt_checksum");
    println!("cargo::rerun-if-changed=src/libipt.c");
    println!("cargo::rustc-link-lib=ipt");
}
