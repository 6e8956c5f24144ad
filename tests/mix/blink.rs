//! Data folders that Blink wrote.

use serde_json::json;

use crate::workdir::{Workdir, assert_holds, field};

const VICTIM: &str = ",\n./wrappers/ardc_b.py,-msgsize 1024 -iter 2,1,0,\n";

/// Three cases, of which the last has died before it wrote its samples.
fn folder() -> Workdir {
    let dir = Workdir::new("");
    let mut index =
        "app_mix,system,numnodes,allocation_mode,allocation_split,ppn,out_format,extra,path\n"
            .to_owned();
    for (second, aggressor, samples) in [
        (1, "null_dummy.py,", "0.1,1.0\n0.1,3.0\n"),
        (2, "inc_b.py,-msgsize 131072 -endl", "0.2,5.0\n,7.0\n"),
        (3, "a2a_b.py,-endl", ""),
    ] {
        let case = format!("lumi/2025-02-18_10:00:0{second}");
        let mix = format!("{VICTIM}./wrappers/{aggressor},0,0,f");
        dir.write(&format!("blink/apps_mix/{second}"), &mix);
        index += &format!("./apps_mix/{second},lumi,4,l,50:50,1,csv,a,b,/scratch/data/{case}\n");
        dir.write(&format!("blink/data/{case}/hostnames_0"), "n1\nn2");
        dir.write(&format!("blink/data/{case}/hostnames_1"), "n3\nn4");
        if !samples.is_empty() {
            let samples = format!("0_Avg-Duration_s,0_Max-Duration_s\n{samples}");
            dir.write(&format!("blink/data/{case}/data.csv"), &samples);
        }
    }
    dir.write("blink/data/description.csv", &(index + "cut,short"));
    dir
}

#[test]
fn a_report_gives_their_slowdowns_and_names_what_it_leaves_out() {
    let dir = folder();
    let ended = dir.run("report blink/data --json result --html page.html", 0);
    assert_holds(&ended.stderr, "2025-02-18_10:00:03: data.csv");
    assert_holds(&ended.stderr, "description.csv line 5");
    assert_holds(&ended.stdout, "Max-Duration");
    let result = dir.json("result");
    for (name, expected) in [
        ("victim", json!(["ardc_b", "ardc_b"])),
        ("bytes", json!([1024, 1024])),
        ("aggressor", json!(["null_dummy", "inc_b 128 KiB"])),
        ("extra", json!(["a,b", "a,b"])),
        ("mean", json!([2.0, 6.0])),
        ("low", json!([null, null])),
        ("status", json!(["imported", "imported"])),
    ] {
        assert_eq!(field(&result, name), expected, "{name}");
    }
    assert_eq!(
        field(&result, "slowdown")[1],
        json!({"ratio": 3.0, "low": null, "high": null, "against": "idle"})
    );
    assert_holds(&dir.read("page.html"), "<svg");
}

#[test]
fn a_case_whose_mix_is_gone_is_still_reported() {
    let dir = folder();
    std::fs::remove_dir_all(dir.path("blink/apps_mix")).unwrap();
    let result = dir.measure("report blink/data");
    assert_eq!(field(&result, "mean"), json!([2.0, 6.0]));
    assert_eq!(field(&result, "victim")[1], "application 0 of ./apps_mix/2");
    assert_eq!(field(&result, "slowdown"), json!([null, null]));
}
