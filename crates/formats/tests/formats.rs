//! Files as people save them give the clean file's values, or an error that names the cause.

use softwarp_formats::csv::{self, Decimal, Options};
use softwarp_formats::picture::Encoding;
use softwarp_formats::{
    Array, DType, Error, LoadOptions, Picture, decode_text, load, npy, save, write_whole,
};

fn values(array: &Array) -> Vec<f64> {
    array.numbers().map(|number| number.to_f64()).collect()
}

fn table(text: &str, options: &Options) -> Result<Array, Error> {
    csv::parse(&decode_text(text.as_bytes())?, DType::F64, options).map(|table| table.array)
}

#[test]
fn tables_in_every_dress_give_the_same_values() {
    for text in [
        "1.5,-2\n1234.25,4\n",
        "\u{feff}a,b\r\n1.5,-2\r\n1234.25,4",
        "a,b\r1.5,-2\r1234.25,4\r",
        "Results of run 7\n\na;b\n1,5;-2\n1.234,25;4\n;\n",
        "sep=;\n1.5;\u{2212}2\n1 234.25;4\n",
        "Exported,2024\nx1,x2\n\"1.5\",\"-2\"\n\"1,234.25\",\"4\"\n",
        "# made by hand\n  1.5   -2 # first\n 1.23425D3  +4\n",
        "a\tb\t\n1.5\t-2\t\n\n1234.25\t4\t\n",
        ",a,b\n0,1.5,-2\n1,1234.25,4\n",
        ",0,1\n0,1.5,-2\n1,1234.25,4\n",
        "\"first\nname\",b\n1.5, -2\n1234.25, 4\n",
    ] {
        let array =
            table(text, &Options::default()).unwrap_or_else(|error| panic!("{text:?}: {error}"));
        assert_eq!(
            (array.shape(), values(&array)),
            (&[2, 2][..], vec![1.5, -2.0, 1234.25, 4.0]),
            "{text:?}"
        );
    }
}

#[test]
fn doubtful_tables_are_refused_at_their_line() {
    for (text, expected) in [
        ("1,2\n3\n", "line 2: this row ends after column 1 of 2"),
        ("value\nabout 1.5\n2\n", "line 2: `about`"),
        ("value\n#REF!\n2\n", "line 2: `#REF!`"),
        ("value\n１．５\n2\n", "line 2: `１．５`"),
        (",7,8\n4,5,6\n", "line 2: column 1 is empty in line 1"),
        ("1,2,3\n4,,6\n", "line 2: column 2 is empty"),
        ("1.2x\n3\n", "line 1: `1.2x` in column 1 is not a number"),
        ("NA\n3\n", "line 1: `NA` in column 1"),
        ("1\n#DIV/0!\n", "line 2: `#DIV/0!`"),
        ("1\n1e999\n", "line 2: `1e999`"),
        ("a;b\n1,234;5\n", "line 2: `1,234` may hold a fraction or thousands"),
        ("value\n1,5\n2,25\n", "line 2: this may be two columns"),
        ("1,5;2.5\n", "line 1: `2.5` in column 2 has another decimal mark"),
        ("1\n\"2\n", "line 2: a quotation mark is never closed"),
        ("<0.1\n2\n", "line 1: `<0.1`"),
        ("≥ 5\n2\n3\n4\n", "line 1: `≥ 5`"),
        ("1.5 kg\n2\n3\n4\n", "line 1: `1.5 kg`"),
        ("x\n1\n\"\"\n3\n", "line 3: column 1 is empty"),
        ("x\n\"\"\n3\n", "line 2: column 1 is empty"),
        ("title\n", "holds no numbers"),
    ] {
        let message = table(text, &Options::default()).unwrap_err().to_string();
        assert!(message.contains(expected), "{text:?}: {message}");
    }
}

#[test]
fn options_settle_the_doubt() {
    let comma = Options { decimal: Some(Decimal::Comma), ..Options::default() };
    assert_eq!(values(&table("value\n1,5\n2,250\n", &comma).unwrap()), [1.5, 2.25]);
    for column in ["Mass", "mass", "2"] {
        let options = Options { column: Some(column.into()), ..Options::default() };
        assert_eq!(
            values(&table("name,Mass,note\n\"a, b\",3,\nc,4,fine\n", &options).unwrap()),
            [3.0, 4.0]
        );
    }
}

#[test]
fn a_chosen_column_neither_loses_a_row_nor_counts_a_total() {
    let options = Options { column: Some("mass".into()), ..Options::default() };
    for (text, expected) in [
        ("name,mass\na,\nb,2\n", "line 2: this row ends"),
        ("name,mass\na,2\nTotal,2\n", "line 3: the row `Total`"),
    ] {
        let message = table(text, &options).unwrap_err().to_string();
        assert!(message.contains(expected), "{text:?}: {message}");
    }
}

#[test]
fn text_in_a_column_that_is_chosen_by_number_is_no_second_header() {
    let options = Options { column: Some("2".into()), ..Options::default() };
    let message = table("name,v\nfoo,pending\nbar,3\n", &options).unwrap_err().to_string();
    assert!(message.contains("line 2: `pending`"), "{message}");
}

#[test]
fn every_guess_that_could_lose_a_value_is_told() {
    let assumed = |text, column: Option<&str>| {
        let options = Options { column: column.map(Into::into), ..Options::default() };
        csv::parse(text, DType::F64, &options).unwrap().assumed.join("; ")
    };
    assert_eq!(assumed("pending\n2\n", None), "took line 1, `pending`, for the header");
    assert!(assumed("x\npending\n2\n", None).ends_with("what is above it for a title"));
    assert!(assumed("1,000\n3,500\n", None).starts_with("took the commas to separate cells"));
    assert_eq!(assumed("1,2\n3,500\n", None), "");
    assert_eq!(assumed("Run 7\na,b\n1,2\n", Some("b")), "");
}

#[test]
fn integers_are_exact_or_refused() {
    let parse = |text, dtype| csv::parse(text, dtype, &Options::default()).map(|table| table.array);
    assert_eq!(parse("18446744073709551615", DType::U64).unwrap().bytes(), [255; 8]);
    assert_eq!(parse("-128\n2.0", DType::I8).unwrap().bytes(), [128, 2]);
    for (text, dtype) in
        [("256", DType::U8), ("-1", DType::U32), ("1.5", DType::I32), ("1e39", DType::F32)]
    {
        assert!(parse(text, dtype).unwrap_err().to_string().contains("does not fit"), "{text}");
    }
}

fn npy_file(header: &str, data: &[u8]) -> Vec<u8> {
    [npy::MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
}

#[test]
fn npy_in_fortran_order_and_big_endian() {
    let data: Vec<u8> =
        [1i16, 4, 2, 5, 3, -6].iter().flat_map(|value| value.to_be_bytes()).collect();
    let file = npy_file("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n", &data);
    let array = npy::parse(file.clone()).unwrap();
    assert_eq!((array.shape(), values(&array)), (&[2, 3][..], vec![1.0, 2.0, 3.0, 4.0, 5.0, -6.0]));
    for length in 0..file.len() {
        assert!(npy::parse(file[..length].to_vec()).is_err());
    }
    let huge = npy_file(
        "{'descr': '<f8', 'fortran_order': False, 'shape': (4294967296, 4294967296), }",
        &[],
    );
    assert!(npy::parse(huge).unwrap_err().to_string().contains("over the limit"));
}

#[test]
fn every_format_reads_back_what_it_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let small = Array::new(DType::U8, vec![2, 3], vec![0, 1, 2, 3, 100, 127]).unwrap();
    for dtype in DType::ALL {
        let array = small.clone().cast(dtype).unwrap();
        let picture = matches!(dtype, DType::U8 | DType::U16).then_some("a.png");
        for name in ["a.npy", "a.csv", "a.bin"].into_iter().chain(picture) {
            let path = folder.path().join(name);
            save(&path, &array).unwrap();
            let options = LoadOptions { dtype: Some(dtype), ..LoadOptions::default() };
            assert_eq!(load(&path, &options).unwrap().bytes(), array.bytes(), "{dtype} {name}");
        }
    }
}

#[test]
fn a_picture_that_is_cut_short_is_an_error() {
    let samples =
        Array::new(DType::U8, vec![40, 40], (0..1600u32).map(|n| (n * n % 251) as u8).collect())
            .unwrap();
    for encoding in [Encoding::Png, Encoding::Jpeg { quality: 90 }] {
        let mut bytes = Vec::new();
        Picture { samples: samples.clone(), profile: None }.write(&mut bytes, encoding).unwrap();
        assert_eq!(Picture::parse(&bytes).unwrap().size().unwrap(), (40, 40, 1));
        assert!(Picture::parse(&bytes[..bytes.len() * 2 / 3]).is_err());
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("result");
    std::fs::write(&path, "old").unwrap();
    let failure = write_whole(&path, |out| {
        out.write_all(b"new")?;
        Err(Error::invalid("stopped"))
    });
    assert!(failure.is_err());
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}
