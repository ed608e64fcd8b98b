use crate::fuzzing::evaluate;

#[test]
fn expressions_follow_the_rules_of_c() {
    let cases = [
        ("1 + 2 * 3 - 8 / 3 % 2", "7"),
        ("-7 / 2", "-3"),
        ("-7 % 2", "-1"),
        ("1 << 4 | 1 < 2", "17"),
        ("-1 < 0u", "false"),
        ("-1 < 0l + 0u", "true"),
        ("0u - 1", "4294967295"),
        ("2147483647 + 1", "-2147483648"),
        ("0xffffffff >> 4", "268435455"),
        ("-16 >> 2", "-4"),
        ("~0ul", "18446744073709551615"),
        ("1 / 3.f", "0.33333334"),
        ("1 / 3.", "0.3333333333333333"),
        ("1e-10f * 2", "2e-10"),
        ("0. / 0 != 0. / 0", "true"),
        ("(int)-2.9", "-2"),
        ("(unsigned char)321", "65 'A'"),
        ("'a' + 1", "98"),
        ("0 && 1 / 0 || 010 == 8", "true"),
        ("n > 2 ? n : 1 / 0", "3"),
        ("n %2 + (n) - 1", "3"),
        ("sizeof(long long) + sizeof table", "72"),
        ("table[n] + *table + *(table + 2)", "5"),
        ("table[2]@3", "{2, 3, 4}"),
        ("&table[9] - table", "9"),
        ("((dim3 *)table)[1].y", "4"),
        ("*(dim3 *)table", "{x = 0, y = 1, z = 2}"),
        ("&table[1]", "(int *) 0x1004"),
        ("gone", "<optimised out>"),
    ];
    for (text, value) in cases {
        assert_eq!(evaluate(text).as_deref(), Ok(value), "{text}");
    }
}

#[test]
fn a_bad_expression_says_what_is_wrong() {
    let deep = "(".repeat(500);
    let cases = [
        ("", "expected a value"),
        ("1 +", "expected a value"),
        ("(1", "expected `)`"),
        ("1 2", "expected an operator at `2`"),
        ("n = 2", "cannot be changed"),
        ("n(2)", "cannot be called"),
        ("12q", "not a number"),
        ("é", "expected a value at `é`"),
        ("1 / 0", "division by zero"),
        ("1 << 32", "cannot be shifted"),
        ("1.5 % 2", "needs integers"),
        ("*n", "points to no value"),
        ("n.x", "no member `x`"),
        ("&n", "not in memory"),
        ("table[16]", "cannot read"),
        ("table[0]@0", "cannot make an array"),
        ("(Thing *)0", "no type `Thing`"),
        ("gone + 1", "`gone` is optimised out"),
        (&deep, "nested too deeply"),
    ];
    for (text, words) in cases {
        let error = evaluate(text).unwrap_err();
        assert!(error.contains(words), "{text}: {error}");
    }
}
