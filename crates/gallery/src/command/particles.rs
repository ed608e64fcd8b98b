//! `softwarp-gallery forces` and `softwarp-gallery neighbors`.

use std::path::PathBuf;

use serde_json::json;
use softwarp_formats::write_whole;
use softwarp_gallery::lammps::System;
use softwarp_gallery::neighbors::FORMS;
use softwarp_gallery::{Result, Target, forces, neighbors};

use super::{Terminal, versioned};

#[derive(clap::Args)]
struct Script {
    /// A LAMMPS input script, which names its data file with read_data
    script: PathBuf,
    /// Set a variable of the script, as LAMMPS's -var does
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    variables: Vec<(String, String)>,
    /// Print the totals as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ForcesArgs {
    /// Write `id fx fy fz` for each atom to this LAMMPS dump
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// The Ewald parameter, in place of the script's `kspace_modify gewald`
    #[arg(long, alias = "gewald", value_name = "G", value_parser = not_negative)]
    g_ewald: Option<f64>,
    #[command(flatten)]
    input: Script,
}

#[derive(clap::Args)]
pub struct NeighborsArgs {
    /// Write the ids, types, form and distance of each pair to this file
    #[arg(long, value_name = "FILE")]
    pairs: Option<PathBuf>,
    /// Widen every cutoff by this distance; the script's `neighbor` command is not used
    #[arg(long, value_name = "DISTANCE", default_value_t = 0.0, value_parser = not_negative)]
    skin: f64,
    #[command(flatten)]
    input: Script,
}

fn assignment(text: &str) -> std::result::Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE")
}

fn not_negative(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or("expected a number, 0 or above")
}

pub fn forces(args: &ForcesArgs, target: &Target, terminal: &mut Terminal) -> Result<String> {
    let mut system = System::read(&args.input.script, &args.input.variables)?;
    system.g_ewald = args.g_ewald.or(system.g_ewald);
    let found = forces::evaluate(target, &system, terminal)
        .map_err(|error| error.in_file(&args.input.script))?;
    if let Some(path) = &args.dump {
        write_whole(path, |out| Ok(found.write_dump(&system, out)?))?;
    }
    let atoms = found.atoms.len();
    let e_vdwl = found.e_vdwl;
    let e_coul = found.e_coul;
    if args.input.json {
        return Ok(versioned(
            json!({ "atoms": atoms, "e_vdwl": e_vdwl, "e_coul": e_coul, "virial": found.virial }),
        ));
    }
    let virial = found.virial.map(|part| format!("{:?}", part as f32)).join(" ");
    Ok(format!(
        "atoms   {atoms}\ne_vdwl  {:?}\ne_coul  {:?}\nvirial  {virial}\n",
        e_vdwl as f32, e_coul as f32
    ))
}

pub fn neighbors(args: &NeighborsArgs, target: &Target, terminal: &mut Terminal) -> Result<String> {
    let system = System::read(&args.input.script, &args.input.variables)?;
    let pairs = neighbors::find(target, &system, args.skin, terminal)
        .map_err(|error| error.in_file(&args.input.script))?;
    if let Some(path) = &args.pairs {
        write_whole(path, |out| Ok(neighbors::write_pairs(&pairs, &system, out)?))?;
    }
    let counts = (0..)
        .zip(FORMS)
        .map(|(form, name)| (name, pairs.iter().filter(|pair| pair.form == form).count()));
    let atoms = system.data.atoms.len();
    if args.input.json {
        let forms: std::collections::BTreeMap<_, _> = counts.collect();
        return Ok(versioned(json!({ "atoms": atoms, "pairs": pairs.len(), "forms": forms })));
    }
    let rows = [("atoms", atoms), ("pairs", pairs.len())].into_iter().chain(counts);
    Ok(rows.map(|(name, count)| format!("{name:20} {count}\n")).collect())
}
