"""Write etl_lib/text/cldr.json: what the normaliser needs of CLDR's alphabets and scripts, which Babel leaves out.

    npm install --prefix FOLDER cldr-core cldr-misc-full
    python scripts/make_cldr_facts.py FOLDER/node_modules

Other facts give other texts, so raise the revision in etl_lib/columns/text.py if the file changes.
"""

import json
import re
import sys
from pathlib import Path

# Letters that look alike. If a language's alphabet has just one of a group, the others are typed for that one.
LOOK_ALIKES = ("şș", "ţț", "يیى", "كک", "ɛε", "ɔↄ", "əǝә", "đð", "هہ")


def main(packages: Path) -> None:
    apostrophes, look_alikes = {}, {}
    for path in sorted(packages.glob("cldr-misc-full/main/*/characters.json")):
        if "-" in (language := path.parent.name):
            continue
        alphabet = read(path)["main"][language]["characters"].get("exemplarCharacters", "")
        if letters := re.findall(r"(?:(?<=[{ ])[^\s{}]*|)[ʻʼꞌ]", alphabet.replace("’", "ʼ")):
            apostrophes[language] = " ".join(letters)
        for group in LOOK_ALIKES:
            if len(own := [letter for letter in group if letter in alphabet]) == 1:
                look_alikes.setdefault(language, []).append(own[0] + group.replace(own[0], ""))
    scripts = read(packages / "cldr-core/scriptMetadata.json")["scriptMetadata"]
    facts = {
        "from": f"Unicode CLDR {read(packages / 'cldr-core/package.json')['version']}; see cldr.LICENSE",
        "unspaced_scripts": " ".join(name for name, script in scripts.items() if script["lbLetters"] == "YES"),
        "apostrophes": apostrophes,
        "look_alikes": {language: " ".join(groups) for language, groups in look_alikes.items()},
    }
    target = Path(__file__).parents[1] / "etl_lib/text"
    (target / "cldr.json").write_text(json.dumps(facts, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
    (target / "cldr.LICENSE").write_bytes((packages / "cldr-core/LICENSE").read_bytes())


def read(path: Path) -> dict:
    return json.loads(path.read_text(encoding="utf-8"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
