//! `softwarp-gallery resize`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::path::{Path, PathBuf};

use softwarp_formats::picture::{DEFAULT_QUALITY, Encoding};
use softwarp_formats::{Error as FileError, Picture, WholeFile, extension, limits, write_whole};
use softwarp_gallery::resize::{self, Filter, Size, y4m};
use softwarp_gallery::{Error, Result, Target};

use super::Terminal;

#[derive(clap::Args)]
pub struct Args {
    /// A PNG, JPEG or Y4M file, or - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// A .png, .jpg or .y4m file, or - for Y4M on standard output
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// The new size in pixels; leave a side out, as in 800x, to keep the proportions
    #[arg(long, short, value_name = "WxH")]
    size: Size,
    /// The window to resample with
    #[arg(long, short, value_enum, default_value_t)]
    filter: Filter,
    /// The quality of a JPEG, from 1 to 100
    #[arg(long, default_value_t = DEFAULT_QUALITY)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    quality: u8,
}

pub fn run(args: &Args, target: &Target, terminal: &mut Terminal) -> Result<String> {
    let mut convert = || {
        let (mut source, length): (Box<dyn Read>, _) = if args.input == Path::new("-") {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(&args.input)?;
            let length = Some(file.metadata()?.len()).filter(|&length| length > 0);
            (Box::new(file), length)
        };
        // A pipe cannot be rewound, so what is read to tell the format is put back in front.
        let mut start = Vec::new();
        source.by_ref().take(y4m::MAGIC.len() as u64).read_to_end(&mut start)?;
        let is_video = start == y4m::MAGIC.as_bytes();
        let mut input = BufReader::new(Cursor::new(start).chain(source));
        if is_video {
            video(args, target, (&mut input, length), terminal)
        } else {
            picture(args, target, &mut input, length)
        }
    };
    convert().map(|()| String::new()).map_err(|error| error.in_file(&args.input))
}

fn picture(args: &Args, target: &Target, input: &mut dyn Read, length: Option<u64>) -> Result<()> {
    let limit = if length.is_some() { limits::MAX_ARRAY_BYTES } else { limits::MAX_TEXT_BYTES };
    let mut bytes = Vec::new();
    input.take(limit + 1).read_to_end(&mut bytes)?;
    limits::check("the size in bytes", bytes.len() as u128, limit)?;
    let picture = Picture::parse(&bytes)?;
    drop(bytes);
    let encoding = match Encoding::of(&args.output) {
        Some(Encoding::Jpeg { .. }) => Encoding::Jpeg { quality: args.quality },
        Some(encoding) => encoding,
        None => {
            return Err(FileError::invalid("a picture is written as .png or .jpg")
                .in_file(&args.output)
                .into());
        }
    };
    let resized = resize::picture(target, picture, args.size, args.filter)?;
    Ok(write_whole(&args.output, |out| resized.write(out, encoding))?)
}

fn video(
    args: &Args,
    target: &Target,
    input: (&mut dyn BufRead, Option<u64>),
    terminal: &mut Terminal,
) -> Result<()> {
    if !matches!(&*extension(&args.output), "y4m" | "") {
        return Err(FileError::invalid("video is written as .y4m").in_file(&args.output).into());
    }
    let resize_into = |out: &mut dyn Write, terminal: &mut Terminal| {
        let blame = |error| Error::from(error).in_file(&args.output);
        resize::video(
            target,
            input,
            &mut |bytes| out.write_all(bytes).map_err(blame),
            args.size,
            args.filter,
            terminal,
        )?;
        out.flush().map_err(blame)
    };
    if args.output == Path::new("-") {
        return resize_into(&mut io::stdout().lock(), terminal);
    }
    terminal.catch_interrupts()?;
    let mut file = WholeFile::create(&args.output)?;
    resize_into(&mut file, terminal)?;
    Ok(file.commit()?)
}
