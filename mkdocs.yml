site_name: Spikewright
site_dir: build/manual
use_directory_urls: false # The built pages then open straight from the disk.
theme:
  name: readthedocs
  highlightjs: false # It would be loaded from the network.
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]
extra_css: [tables.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_overloads: false
            members_order: source
            merge_init_into_class: true
            docstring_section_style: list
            # Members that only the package itself uses.
            filters: ["!^_", "!^(checked_input|exiting|rule_for|work)$"]
nav:
  - Start:
      - index.md
      - installing.md
      - tutorial.md
  - Networks:
      - converting.md
      - tflite.md
      - pytorch.md
      - snn-toolbox.md
      - running.md
      - costs.md
      - reports.md
      - fine-tuning.md
      - rate-code.md
      - sequences.md
      - nir.md
      - training-in-time.md
      - scaling.md
  - Sensors:
      - monitor.md
      - teaching.md
      - monitor-training.md
      - heartbeats.md
      - heartbeat-spikes.md
      - events.md
      - event-training.md
  - Devices:
      - firmware.md
      - monitor-firmware.md
      - event-firmware.md
      - hardware.md
      - benchmarking.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - layers.md
      - files.md
      - ecg-files.md
      - event-files.md
      - monitor-output.md
      - glossary.md
  - How it works:
      - codes.md
      - counting.md
      - monitor-design.md
      - event-design.md
      - loihi.md
      - architecture.md
  - Results:
      - results/conversion.md
      - results/heartbeats.md
      - results/monitor.md
      - results/events.md
      - results/firmware.md
      - results/hardware.md
      - results/nir.md
      - performance.md
      - reproducing-the-thesis.md
      - reproducing-asgcn.md
      - results/test-sets.md
