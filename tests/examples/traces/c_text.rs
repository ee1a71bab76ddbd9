//! Values as C source.

use ptcorr_tests::sim::Scenario;

/// A definition such as `static const int declaration[] = {...};`.
pub(crate) fn array(declaration: &str, items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    let lines: Vec<String> = items.chunks(24).map(|line| line.join(", ")).collect();
    format!("{declaration}[] = {{\n{}\n}};\n", lines.join(",\n"))
}

/// The definition of `traced_cpu`.
pub(crate) fn traced_cpu(scenario: &Scenario) -> String {
    let Scenario { tsc_ctc: (tsc_ticks, ctc_ticks), mtc_period, start_tsc, .. } = scenario;
    format!(
        "const ptcorr_config traced_cpu = {{.size = sizeof(ptcorr_config), .flags = PTCORR_CONFIG_MTC, \
         .tsc_ticks = {tsc_ticks}, .ctc_ticks = {ctc_ticks}, .mtc_period = {mtc_period}, \
         .max_non_turbo_ratio = {}, .start_tsc = {start_tsc:#x}}};\n",
        scenario.config().timing.max_non_turbo_ratio
    )
}

/// The definition of `traced_machine`, which is a Skylake server.
pub(crate) fn traced_machine(scenario: &Scenario) -> String {
    format!(
        "const ptcorr_writer_setup traced_machine = {{.size = sizeof(ptcorr_writer_setup), .tsc_hz = {}, \
         .cpu_signature = 0x50654}};\n",
        u64::from(scenario.config().timing.max_non_turbo_ratio) * 100_000_000
    )
}
