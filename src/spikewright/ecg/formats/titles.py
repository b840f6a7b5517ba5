"""What the lines above an ECG's samples say: its rate, unit and lead."""

import json
import re

VOLTS = re.compile(r"(?<![^\W_])([mµμun\ufffd]?V|[mu]v|[MU]V|мк?В)(?![^\W_])")
_HERTZ = r"hertz|hz|herz|hercios|赫兹|赫茲|ヘルツ|헤르츠|герц|гц"
_AMOUNT = r"(\d+(?:[.,]\d+)?)\s*(k?)"
# From the surest to the least sure. A line that names another frequency is passed over.
_RATES = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"(?:sampl\w*[\W_]*(?:rate|freq)|abtast|échantillon|muestreo|campion|\bfs\b)\D*{_AMOUNT}",
        rf"^\W*(?:rate|freq\w*)\b\D*{_AMOUNT}",
        rf"^\D*{_AMOUNT}(?:{_HERTZ})\W*$",
    )
]
_OTHER_FREQUENCY = re.compile(r"heart|pulse|filter|pass|notch|mains|bpm|band|cut|line|interval|period", re.IGNORECASE)
_UNIT_LINE = re.compile(rf"(?i:.*\b(?:units?|unité|unidad|einheit|in)\b\W*)?(?:[^,;]*[,;]\"?)?{VOLTS.pattern}\W*")


def stated_rate(titles: list[str]) -> float | None:
    for form in _RATES:
        for line in titles:
            if (match := form.search(line)) and (form is _RATES[0] or not _OTHER_FREQUENCY.search(line)):
                has_thousands = re.fullmatch(r"[1-9][.,]\d{3}", match[1])  # No ECG has a rate of a few hertz.
                return float(match[1].replace(",", ".")) * (1000 if match[2] or has_thousands else 1)
    return None


def unit_of(heading: str, titles: list[str]) -> str:
    """The unit of the column with this heading: a voltage in it, anything in brackets, or the titles' voltage."""
    unit = VOLTS.search(heading)
    stated = next(filter(None, map(_UNIT_LINE.fullmatch, titles)), None)
    if unit is None and (other := re.search(r"[(\[]([^()\[\]]+)[)\]]$", heading)) and not stated:
        return other[1]
    unit = unit or stated
    return {"мкв": "uV", "мв": "mV", "\ufffdv": "uV"}.get(unit[1].lower(), unit[1]) if unit else ""


def signal_name(heading: str) -> str:
    """Without a voltage, or the key that BioSPPy puts first. A V that stands alone is the name of a chest lead."""
    name = re.sub(rf"[(\[]?{VOLTS.pattern}[)\]]?|\bno_units\b|^\W*Labels:=", "", heading).strip(" _")
    return name or "V" * (heading.split()[:1] == ["V"])


def opensignals_columns(titles: list[str]) -> dict[int, tuple[str, str]]:
    """Each column's name and sensor, from the line of JSON in which OpenSignals describes its devices."""
    columns: list[tuple[str, str]] = []
    try:
        described = next((line[line.index("{") :] for line in titles if '"sensor"' in line), "{}")
        devices = json.JSONDecoder().raw_decode(described)[0].values()
        for device in sorted(devices, key=lambda each: each.get("position", 0)):
            sensors = [str(each) for each in device["sensor"]]
            counters = ["status"] * (len(device["column"]) - len(sensors))  # They come first, with digital inputs.
            columns += zip(map(str, device["column"]), counters + sensors, strict=True)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}
    return dict(enumerate(columns))


def is_apples(titles: list[str]) -> bool:
    """An Apple Watch's export, in any language: pairs of key and value, among them a rate and a unit."""
    pairs = [line for line in titles if re.match(r"[^,;\d]+[,;]", line)]
    return any(re.search(_HERTZ, line, re.IGNORECASE) for line in pairs) and any(map(_UNIT_LINE.fullmatch, pairs))


def stated_lead(titles: list[str]) -> str | None:
    found = re.search(r"(?im)^lead[,;](?:lead )?(\w+)\W*$", "\n".join(titles))
    return found[1] if found else None
