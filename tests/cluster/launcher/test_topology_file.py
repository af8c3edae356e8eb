"""A dry run on another machine's topology file picks the GPUs that a run there would."""

import json

import pytest

pytestmark = pytest.mark.launcher

NVIDIA = "0302 [10de:2330]"
AMD = "1200 [1002:74a1]"


def machine(pci_type, uuid_key, *sockets):
    """XML for two sockets of one CPU each. A socket is {bus: {OS device: UUID}}."""

    def sets(mask):
        names = ("cpuset", "complete_cpuset", "nodeset", "complete_nodeset")
        return " ".join(f'{name}="{mask:#x}"' for name in names)

    lines = ['<topology version="2.0">', f'<object type="Machine" {sets(3)}>']
    for index, gpus in enumerate(sockets):
        place = f'os_index="{index}" {sets(1 << index)}'
        lines.append(f'<object type="Package" {place}>')
        lines += [f'<object type="NUMANode" {place}/>', f'<object type="PU" {place}/>']
        for bus, os_devices in gpus.items():
            pci = f'pci_busid="0000:{bus}:00.0" pci_type="{pci_type} [0000:0000] 00"'
            lines.append(f'<object type="PCIDev" {pci}>')
            for name, uuid in os_devices.items():
                lines.append(f'<object type="OSDev" name="{name}" osdev_type="1">')
                lines += [f'<info name="{uuid_key}" value="{uuid}"/>', "</object>"]
            lines.append("</object>")
        lines.append("</object>")
    return "\n".join([*lines, "</object>", "</topology>", ""])


FOUR_GPUS = machine(
    NVIDIA,
    "NVIDIAUUID",
    {"41": {"nvml0": "GPU-aaaa"}, "42": {"nvml1": "GPU-bbbb"}},
    {"81": {"nvml2": "GPU-cccc"}, "82": {"nvml3": "GPU-dddd"}},
)
TWO_PARTITIONED_GPUS = machine(
    AMD, "AMDUUID", {"c1": {"rsmi2": "c", "rsmi3": "d"}}, {"d1": {"rsmi0": "a", "rsmi1": "b"}}
)


def planned(hosts, xml, variables, flags=""):
    file = hosts.write("node.xml", xml)
    line = f"{variables} dlrun --dry-run --json --topology={file} {flags} true"
    return json.loads(hosts.run(line, check=True).stdout)["ranks"]


def buses_and_cpus(ranks):
    return [(gpu["pci"].split(":")[1], *rank["cpus"]) for rank in ranks for gpu in rank["gpus"]]


@pytest.mark.parametrize("value", ["3,1", "GPU-dddd,GPU-b"])
def test_cuda_visible_devices_picks_among_the_files_gpus(hosts, value):
    ranks = planned(hosts, FOUR_GPUS, f"CUDA_VISIBLE_DEVICES={value}", "--gpu-visibility=own")
    assert buses_and_cpus(ranks) == [("82", 1), ("42", 0)]
    assert [rank["env"]["CUDA_VISIBLE_DEVICES"] for rank in ranks] == value.split(",")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", [("d1", 1), ("d1", 1), ("c1", 0), ("c1", 0)]),
        ("ROCR_VISIBLE_DEVICES=3,2,0 HIP_VISIBLE_DEVICES=0,2", [("c1", 0), ("d1", 1)]),
    ],
)
def test_amd_partitions_come_in_the_files_order(hosts, variables, expected):
    assert buses_and_cpus(planned(hosts, TWO_PARTITIONED_GPUS, variables)) == expected
