//! The tables and keys of version 1 of the TOML format that `docs/jobs.md` describes.
//!
//! A file that was valid once must keep its meaning, so keys are only ever added.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::number::Literal;

/// Read first and alone, so that a newer file is told of its version and not of some unknown key.
#[derive(Deserialize)]
pub(super) struct Header {
    pub version: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    #[serde(rename = "version")]
    _version: i64,
    pub module: Option<PathBuf>,
    #[serde(default)]
    pub buffers: BTreeMap<Spanned<String>, DataTable>,
    #[serde(default)]
    pub variables: BTreeMap<Spanned<String>, DataTable>,
    #[serde(default)]
    pub textures: BTreeMap<Spanned<String>, TextureTable>,
    #[serde(default)]
    pub steps: Vec<Spanned<StepTable>>,
    #[serde(default)]
    pub outputs: Vec<Spanned<OutputTable>>,
    #[serde(default)]
    pub expect: Vec<Spanned<ExpectTable>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DataTable {
    #[serde(rename = "type")]
    pub dtype: Option<String>,
    pub shape: Option<Value>,
    pub fill: Option<Literal>,
    pub values: Option<Vec<Value>>,
    pub range: Option<RangeTable>,
    pub random: Option<RandomTable>,
    pub file: Option<PathBuf>,
    pub column: Option<Value>,
    pub decimal: Option<String>,
    pub endian: Option<String>,
    pub module: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RangeTable {
    pub start: Option<Literal>,
    pub step: Option<Literal>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RandomTable {
    pub seed: Option<u64>,
    pub min: Option<Literal>,
    pub max: Option<Literal>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TextureTable {
    pub buffer: String,
    #[serde(default)]
    pub in_place: bool,
    pub channels: Option<u32>,
    pub filter: Option<String>,
    pub address: Option<String>,
    #[serde(default)]
    pub normalized_coordinates: bool,
    #[serde(default)]
    pub normalized_values: bool,
    pub reference: Option<String>,
    pub module: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StepTable {
    pub kernel: Option<String>,
    pub module: Option<PathBuf>,
    pub grid: Option<Value>,
    pub cover: Option<Value>,
    pub block: Option<Value>,
    pub cluster: Option<Value>,
    pub shared: Option<u32>,
    pub cooperative: Option<bool>,
    pub args: Option<Vec<Value>>,
    pub steps: Option<Vec<Spanned<StepTable>>>,
    pub copy: Option<CopyTable>,
    pub swap: Option<Vec<Value>>,
    pub output: Option<OutputTable>,
    pub repeat: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CopyTable {
    pub from: String,
    pub to: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OutputTable {
    pub buffer: String,
    pub file: Option<PathBuf>,
    pub colormap: Option<String>,
    pub range: Option<Vec<f64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectTable {
    pub buffer: String,
    pub at: Option<usize>,
    pub fill: Option<Literal>,
    pub values: Option<Vec<Value>>,
    pub range: Option<RangeTable>,
    pub file: Option<PathBuf>,
    pub column: Option<Value>,
    pub decimal: Option<String>,
    pub endian: Option<String>,
    pub sum: Option<Literal>,
    pub abs: Option<f64>,
    pub rel: Option<f64>,
    pub ulps: Option<u64>,
}
