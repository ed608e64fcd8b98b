//! What the command does when it is called `nvidia-smi`. Build scripts ask that for the devices'
//! number and capability.

use std::io::Write;

use clap::Parser;
use softwarp_libraries::nvml::{self, Device};

use crate::error::{Error, Result};

pub(super) const NAME: &str = "nvidia-smi";

/// List softwarp's devices, as NVIDIA's tool lists GPUs
#[derive(Debug, Parser)]
#[command(name = NAME)]
struct Arguments {
    /// Print a line for each device
    #[arg(short = 'L', long, conflicts_with = "query_gpu")]
    list_gpus: bool,

    /// Print these properties of each device, such as name, compute_cap and memory.total
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    query_gpu: Vec<String>,

    /// How to print them
    #[arg(long, value_delimiter = ',', value_parser = ["csv", "noheader", "nounits"])]
    format: Vec<String>,

    /// Only these devices, by index, UUID or PCI address
    #[arg(short, long, value_delimiter = ',')]
    id: Vec<String>,

    /// Print the versions of the driver and of CUDA
    #[arg(long)]
    version: bool,
}

/// NVIDIA's exit status for a device that does not exist.
const NOT_FOUND: u8 = 6;
/// The fields that begin so are valid, but mean nothing for these devices.
const INAPPLICABLE: &str = "accounting. clocks_ display_ driver_model. ecc. encoder. gom. inforom. \
    mig. pci. pcie. persistence_mode power. retired_pages. serial temperature. vbios_version";

/// The unit of a field, which may be empty, and its value.
fn property(field: &str, device: Device, count: usize) -> Result<(&'static str, String)> {
    let (total, used) = device.memory();
    let mebibytes = |bytes: u64| ("MiB", (bytes >> 20).to_string());
    Ok(match field {
        "index" => ("", device.index.to_string()),
        "count" => ("", count.to_string()),
        "name" | "gpu_name" => ("", device.name().to_owned()),
        "uuid" | "gpu_uuid" => ("", device.uuid()),
        "pci.bus_id" | "gpu_bus_id" => ("", device.bus_id()),
        "compute_cap" => ("", device.capability.to_string()),
        "driver_version" => ("", nvml::DRIVER_VERSION.to_owned()),
        "compute_mode" => ("", "Default".to_owned()),
        "pstate" => ("", "P0".to_owned()),
        "memory.total" => mebibytes(total),
        "memory.used" => mebibytes(used),
        "memory.free" => mebibytes(total - used),
        "memory.reserved" => mebibytes(0),
        "temperature.gpu" => ("", "0".to_owned()),
        "power.draw" => ("W", "0.00".to_owned()),
        "power.limit" => ("W", format!("{}.00", nvml::POWER_LIMIT_WATTS)),
        _ if field == "fan.speed" || field.starts_with("utilization.") => ("%", "0".to_owned()),
        _ if field.starts_with("clocks.") => ("MHz", nvml::CLOCK_MEGAHERTZ.to_string()),
        _ if INAPPLICABLE.split(' ').any(|start| field.starts_with(start)) => {
            ("", "[N/A]".to_owned())
        }
        _ => return Err(Error::Usage(format!("`{field}` is not a valid field to query"))),
    })
}

impl Arguments {
    fn table(&self, fields: &[&str], devices: &[Device], count: usize) -> Result<Vec<String>> {
        let has = |option: &str| self.format.iter().any(|given| given == option);
        let mut lines = Vec::new();
        for &device in devices {
            let mut headings = Vec::new();
            let mut cells = Vec::new();
            for field in fields {
                let (unit, value) = property(field, device, count)?;
                headings.push(if unit.is_empty() {
                    field.to_string()
                } else {
                    format!("{field} [{unit}]")
                });
                cells.push(if unit.is_empty() || has("nounits") {
                    value
                } else {
                    format!("{value} {unit}")
                });
            }
            if lines.is_empty() && !has("noheader") {
                lines.push(headings.join(", "));
            }
            lines.push(cells.join(", "));
        }
        Ok(lines)
    }
}

/// Gives the exit status.
pub(super) fn run() -> Result<u8> {
    let arguments = Arguments::parse();
    let mut devices = Device::all().map_err(|error| Error::Usage(error.to_string()))?;
    let count = devices.len();
    if !arguments.id.is_empty() {
        devices.retain(|device| {
            let is_it = |id: &String| {
                id.parse() == Ok(device.index) || *id == device.uuid() || device.is_at(id)
            };
            arguments.id.iter().any(is_it)
        });
    }
    let mut out = std::io::stdout();
    if devices.is_empty() {
        writeln!(out, "No devices were found")?;
        return Ok(NOT_FOUND);
    }

    let driver = nvml::DRIVER_VERSION;
    let cuda = format!("{}.{}", nvml::CUDA_VERSION / 1000, nvml::CUDA_VERSION % 1000 / 10);
    let mut lines =
        vec![format!("NVIDIA-SMI {driver}    Driver Version: {driver}    CUDA Version: {cuda}")];
    if arguments.list_gpus {
        let line = |it: &Device| format!("GPU {}: {} (UUID: {})", it.index, it.name(), it.uuid());
        lines = devices.iter().map(line).collect();
    } else if !arguments.query_gpu.is_empty() {
        let fields: Vec<_> = arguments.query_gpu.iter().map(|field| field.trim()).collect();
        lines = arguments.table(&fields, &devices, count)?;
    } else if !arguments.version {
        let fields = ["index", "name", "pci.bus_id", "compute_cap", "memory.total"];
        lines.extend(arguments.table(&fields, &devices, count)?);
    }
    writeln!(out, "{}", lines.join("\n"))?;
    Ok(0)
}
