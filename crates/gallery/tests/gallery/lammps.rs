//! Reading LAMMPS's scripts and data files.

use std::path::Path;

use softwarp_formats::{Result, decode_text};
use softwarp_gallery::lammps::System;

use crate::assert_refused;

const SCRIPT: &str = "units real
atom_style full
pair_style lj/spica/coul/long 12
read_data data
pair_coeff * * lj9_6 0.5 4
kspace_modify gewald 0.25
";

const DATA: &str = "title
2 atoms
2 atom types
1 bonds
0 30 xlo xhi
0 30 ylo yhi
0 30 zlo zhi

Atoms # full

7 1 2 0.5 1 2 3
3 1 1 -0.5 4 5 6 0 -1 0

Bonds

1 1 3 7
";

/// Reads `script`, where every other file holds `data`.
pub fn system(script: &str, data: &str) -> Result<System> {
    let open = |path: &Path| Ok((path.to_owned(), decode_text(data.as_bytes())?));
    System::parse(Path::new("script"), &decode_text(script.as_bytes())?, &[], &open)
}

#[test]
fn other_spellings_give_the_same_system() {
    let summary = |system: System| {
        format!("{:?}", (system.data.atoms, system.coefficients, system.g_ewald, system.data.bonds))
    };
    let wanted = summary(system(SCRIPT, DATA).unwrap());
    let windows = |text: &str| {
        format!("\u{feff}{}", text.replace('\n', " # it's a comment\r\n").replace(' ', "\t"))
    };
    let coefficients = "\nPairIJ Coeffs\n\n1 1 lj9_6 0.5 4\n1 2 lj9_6 0.5 4 12\n2 2 lj9_6 0.5 4\n";
    let formulas = "variable s index 2\nvariable s index 9\nvariable e equal \
                    (1+v_s^2)/1e+1\nvariable t equal temp\n";
    for (script, data) in [
        (windows(SCRIPT), windows(DATA)),
        (SCRIPT.replace("lj/spica/coul/long", "cg/cmm/coul/long"), DATA.into()),
        (SCRIPT.replace("lj/spica/coul/long 12", "lj/sdk/coul/long/gpu &\n 12 12"), DATA.into()),
        (
            SCRIPT.replace(
                "pair_coeff * * lj9_6 0.5 4",
                "pair_coeff 2 1 lj9_6 9 9\npair_coeff *2 1* LJ9_6 .5 4.",
            ),
            DATA.into(),
        ),
        (SCRIPT.replace("pair_coeff", "#"), DATA.to_owned() + coefficients),
        (
            formulas.to_owned()
                + &SCRIPT.replace("0.5 4", "${e} $(sqrt(4) * 2)").replace("12", "1$s"),
            DATA.into(),
        ),
        (
            SCRIPT.to_owned()
                + "fix 1 all nvt temp $t $t 9\nprint \"\"\"a\nb\"\"\"\nrun 9\nreplicate 2 2 2",
            DATA.into(),
        ),
        (
            "variable n index 5\nvariable e string \"0.$n\"\n".to_owned()
                + &SCRIPT.replace("0.5 4", "$e $(4.004:%.2f)").replace("12", "$(12.04:%.3g)"),
            DATA.replace("Bonds\n\n", "Bonds\nid type first second\n"),
        ),
        (SCRIPT.to_owned() + "set type 2 charge 0.5", DATA.replace(" 0.5 ", " 0 ")),
    ] {
        assert_eq!(
            summary(system(&script, &data).unwrap_or_else(|error| panic!("{script}: {error}"))),
            wanted,
            "{script}"
        );
    }
}

#[test]
fn a_command_that_could_change_the_answer_is_an_error_at_its_line() {
    for command in [
        "replicate 2 1 1",
        "delete_atoms overlap 1 all all",
        "displace_atoms all move 1 0 0",
        "neigh_modify exclude type 1 2",
        "pair_modify tail yes",
        "special_bonds angle yes",
        "fix 1 all qeq/point 1 10 1e-6 100 params",
        "set atom 3 x 2",
        "if \"1 > 0\" then \"dielectric 2\"",
        "pair_style hybrid lj/cut 2",
        "kspace_style msm 1e-4",
        "pair_cofef 1 1 lj9_6 1 1",
    ] {
        assert_refused(
            system(&format!("{SCRIPT}{command}\nrun 0"), DATA),
            "script:7: not supported",
        );
    }
}

#[test]
fn mistakes_name_their_file_and_line() {
    for (old, new, expected) in [
        ("6 0.5", "6 0,5", "script:5: `0,5` is not a number"),
        ("* *", "1 3", "script:5: `3` is not an atom type from 1 to 2"),
        ("* *", "1 *", "script:3: no pair_coeff is given for types 2 and 2"),
        ("6 0.5", "6 ${e}", "script:5: the variable `e` is not defined"),
        ("long 12", "long -1", "script:3: a cutoff must be above 0"),
        ("full\npair", "charge\npair", "data:9: these atoms are in the style full"),
        ("3 1 1 -0.5", "7 1 1 -0.5", "data:12: an earlier atom has the id 7"),
        ("1 2 3\n", "1 2\n", "data:11: this line has 6 columns"),
        ("1 2 3\n", "1 2 nan\n", "data:11: `nan` is not a number"),
        ("2 atoms", "3 atoms", "data:9: Atoms has 2 lines, but the header counts 3"),
        (
            "2 atoms",
            "99999999999 atoms",
            "data:2: the number of atoms is 99999999999, over the limit",
        ),
        ("1 1 3 7", "1 1 3 8", "data:16: no Atoms line above has the id 8"),
        ("0 30 ylo", "30 0 ylo", "data:6: the box cannot run from 30 to 0"),
        ("\nBonds\n\n1 1 3 7\n", "", "data: there is no Bonds section"),
    ] {
        assert_refused(system(&SCRIPT.replace(old, new), &DATA.replace(old, new)), expected);
    }
}

#[test]
fn a_variable_keeps_its_style() {
    let script = format!("variable c index 1\nvariable c equal 2\n{SCRIPT}");
    assert_refused(system(&script, DATA), "script:2: the variable `c` has another style");
}

#[test]
fn lj_cut_coul_long_is_the_spica_style_with_powers_12_and_6() {
    let summary = |script: &str| {
        let system = system(script, DATA).unwrap();
        format!("{:?}", (system.coefficients, system.pair.coulomb_cutoff, system.g_ewald))
    };
    let plain = SCRIPT.replace("lj/spica", "lj/cut").replace("lj9_6 ", "");
    assert_eq!(summary(&plain), summary(&SCRIPT.replace("lj9_6", "lj12_6")));
}

#[test]
fn scripts_that_never_end_are_stopped() {
    assert_refused(system("include data", "include data"), "nest more than 16 deep");
    assert_refused(system("variable a equal v_a\ndielectric $a", ""), "refers to itself");
    let doubling: String =
        (1..45).map(|n| format!("variable v{n} equal v_v{0}+v_v{0}\n", n - 1)).collect();
    assert_refused(
        system(&format!("variable v0 equal 1\n{doubling}dielectric ${{v44}}"), ""),
        "over the limit",
    );
}

#[test]
fn no_prefix_of_a_data_file_is_taken_for_the_whole() {
    assert!((0..DATA.len() - 1).all(|length| system(SCRIPT, &DATA[..length]).is_err()));
}
