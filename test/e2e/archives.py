"""Takes .pt2 files apart and puts them together again."""

import copy
import json
import zipfile

PROGRAM = "models/model.json"


def unpack(path):
    """The entries, without the archive's top folder."""
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def pack(path, files, top="model/", compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(top + name, data)
    return path


def places_in(value):
    """Each container in a JSON value, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        if key != "metadata":
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places_in(value[key])


NUMBERS = (0, 1, -1, 2, 3, 7, 65, -100, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63), 0.5, 1e300)
STRANGERS = (None, True, "", "x", [], {}, [[]], {"as_int": 1}, {"as_none": True}, {"as_ints": []})


def damage_json(text, random):
    """Changes a value, mostly to one of its own kind, so that it gets past the first checks."""
    document = json.loads(text)
    places = list(places_in(document))
    container, key = random.choice(places)
    value = container[key]
    alike = [
        c[k] for c, k in places if type(c[k]) is type(value) and (k == key or isinstance(k, int))
    ]
    choice = random.random()
    if choice < 0.1:
        del container[key]
    elif choice < 0.2:
        container[key] = random.choice(STRANGERS)
    elif type(value) in (int, float):
        container[key] = random.choice(NUMBERS)
    elif isinstance(value, list) and value and choice < 0.6:
        value.insert(random.randrange(len(value)), random.choice(value))
    elif isinstance(value, str) and choice < 0.5:
        container[key] = damage_bytes(value.encode(), random).decode(errors="replace")
    else:
        container[key] = copy.deepcopy(random.choice(alike))
    return json.dumps(document).encode()


def damage_bytes(data, random):
    at, length = random.randrange(len(data) + 1), random.choice((1, 1, 2, 4, 64))
    insertions = (
        random.randbytes(length),
        b"\xff" * length,
        bytes(length),
        b"",
        data[at : at + length] * 2,
    )
    return data[:at] + random.choice(insertions) + data[at + length :]


def corrupt(good, path, random):
    """Writes a damaged copy: of the zip's own records, of any entry, or of what the JSON says."""
    files, choice = unpack(good), random.random()
    if choice < 0.1:
        whole = good.read_bytes()
        start = random.choice((0, whole.index(b"PK\1\2")))
        path.write_bytes(whole[:start] + damage_bytes(whole[start:], random))
        return path
    if choice < 0.2:
        name = random.choice(list(files))
        files[name] = damage_bytes(files[name], random)
    else:
        name = PROGRAM if choice < 0.9 else "data/weights/model_weights_config.json"
        files[name] = damage_json(files[name], random)
    return pack(path, files)
