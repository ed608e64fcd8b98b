//! `softwarp-gallery flow`.

use std::path::{Path, PathBuf};

use softwarp_formats::{limits, read_bytes};
use softwarp_gallery::flow::{self, CHECKPOINT, Checkpoint, Scene, Summary};
use softwarp_gallery::{Error, Result, Target};

use super::{Terminal, note, versioned};

#[derive(clap::Args)]
pub struct Args {
    /// The scene, in TOML
    scene: PathBuf,
    /// The folder for the tables, pictures, VTK files and checkpoint
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    /// Go on from the checkpoint in that folder, or from the one given
    #[arg(long, value_name = "CHECKPOINT")]
    resume: Option<Option<PathBuf>>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, target: &Target, terminal: &mut Terminal) -> Result<String> {
    let scene = Scene::read(&args.scene)?;
    let own_checkpoint = args.out.join(CHECKPOINT);
    let read = |path: &Path| {
        Checkpoint::parse(&read_bytes(path, limits::MAX_ARRAY_BYTES)?, &scene)
            .map_err(|error| error.in_file(path))
    };
    let resume = args
        .resume
        .as_ref()
        .map(|path| read(path.as_ref().unwrap_or(&own_checkpoint)))
        .transpose()?;

    terminal.catch_interrupts()?;
    let summary = flow::run(target, &scene, &args.out, resume, terminal)
        .map_err(|error| error.in_file(&args.scene));
    terminal.clear();
    if let Err(Error::Interrupted) = summary {
        note(format_args!("saved {}; go on with --resume", own_checkpoint.display()));
    }
    let summary = summary?;
    terminal.remark(format_args!(
        "{:.0} million cell updates a second",
        summary.cell_updates_per_second / 1e6
    ));
    Ok(if args.json { versioned(serde_json::json!(summary)) } else { report(&summary) })
}

fn report(summary: &Summary) -> String {
    let mut text = format!("{} steps, to time {}\n", summary.steps, summary.time as f32);
    for body in &summary.bodies {
        text += &format!("{}, from time {} on:\n", body.name, summary.average_from as f32);
        for (name, load) in [("drag", body.drag), ("lift", body.lift), ("torque", body.torque)] {
            text += &format!(
                "  {name:8} {:9.4}  (from {:.4} to {:.4})\n",
                load.mean, load.min, load.max
            );
        }
        if let Some(strouhal) = body.strouhal {
            text += &format!("  Strouhal {strouhal:9.4}\n");
        }
    }
    text
}
