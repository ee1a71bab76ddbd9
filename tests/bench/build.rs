fn main() {
    cc::Build::new().files(["src/libipt.c", "src/flow/libipt.c"]).opt_level(2).compile("libipt_peer");
    println!("cargo::rerun-if-changed=src/libipt.c");
    println!("cargo::rerun-if-changed=src/flow/libipt.c");
    println!("cargo::rustc-link-lib=ipt");
}
