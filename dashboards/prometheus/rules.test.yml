# promtool test rules rules.test.yml
# A step is five minutes, so a counter that rises by 300 a step is one core.

rule_files:
  - rules.yml

evaluation_interval: 5m

tests:
  - name: a function that doubles, or is new and hot, is a regression
    interval: 5m
    input_series:
      - series: 'pilotlight_build_info{job="pilotlight", instance="a", url="http://a:7411"}'
        values: 1+0x313
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="api", function="parse"}'
        values: 0+60x288 17400+120x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="api", function="reply"}'
        values: 0+90x288 26010+90x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="api", function="[other]"}'
        values: 0+30x288 8670+30x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="api", function="compress"}'
        values: _x289 0+90x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="api", function="filler"}'
        values: 0+600x288 173400+600x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="db", function="scan"}'
        values: 0+60x288 17340+60x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="db", function="sort"}'
        values: _x289 0+30x24
    alert_rule_test:
      - eval_time: 24h
        alertname: PilotlightFunctionRegression
        exp_alerts: []
      - eval_time: 26h
        alertname: PilotlightFunctionRegression
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotlight, instance: a, service_name: api, function: parse, url: "http://a:7411"}
            exp_annotations:
              summary: "api spends more CPU in parse than the day before"
              description: "It uses 0.40 cores on a."
              profile: "http://a:7411/?since=91800&until=93600&baseline_since=5400&baseline_until=7200&match=service_name%3D%22api%22"
          - exp_labels: {severity: warning, job: pilotlight, instance: a, service_name: api, function: compress, url: "http://a:7411"}
            exp_annotations:
              summary: "api spends more CPU in compress than the day before"
              description: "It uses 0.30 cores on a."
              profile: "http://a:7411/?since=91800&until=93600&baseline_since=5400&baseline_until=7200&match=service_name%3D%22api%22"
          - exp_labels: {severity: warning, job: pilotlight, instance: a, service_name: db, function: sort, url: "http://a:7411"}
            exp_annotations:
              summary: "db spends more CPU in sort than the day before"
              description: "It uses 0.10 cores on a."
              profile: "http://a:7411/?since=91800&until=93600&baseline_since=5400&baseline_until=7200&match=service_name%3D%22db%22"

  - name: more traffic, a small function, a new service and a function out of [other] are none
    interval: 5m
    input_series:
      - series: 'pilotlight_build_info{job="pilotlight", instance="a", url="http://a:7411"}'
        values: 1+0x313
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="busy", function="parse"}'
        values: 0+60x288 17400+120x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="busy", function="reply"}'
        values: 0+90x288 26100+180x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="small", function="parse"}'
        values: 0+3x288 873+9x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="small", function="reply"}'
        values: 0+90x288 26010+90x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="new", function="parse"}'
        values: _x289 0+300x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="wide", function="[other]"}'
        values: 0+90x288 25950+30x24
      - series: 'pilotlight_function_cpu_seconds_total{job="pilotlight", instance="a", service_name="wide", function="parse"}'
        values: _x289 0+60x24
    alert_rule_test:
      - eval_time: 26h
        alertname: PilotlightFunctionRegression
        exp_alerts: []

  - name: an agent is down
    interval: 5m
    input_series:
      - series: 'up{job="pilotlight", instance="a"}'
        values: 1 1 0 0 0
      - series: 'up{job="pilotlight", instance="b"}'
        values: 1 1 1 0 1
    alert_rule_test:
      - eval_time: 15m
        alertname: PilotlightAgentDown
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotlight, instance: a}
            exp_annotations:
              summary: "The agent on a does not answer"
              description: "See `journalctl -u pilotlight` on that host."

  - name: samples are lost
    interval: 5m
    input_series:
      - series: 'pilotlight_samples_total{job="pilotlight", instance="a", unwound="kernel"}'
        values: 0+9500x12
      - series: 'pilotlight_samples_lost_total{job="pilotlight", instance="a", reason="ring_full"}'
        values: 0+500x12
      - series: 'pilotlight_samples_total{job="pilotlight", instance="b", unwound="kernel"}'
        values: 0+9500x12
      - series: 'pilotlight_samples_lost_total{job="pilotlight", instance="b", reason="ring_full"}'
        values: 0+5x12
    alert_rule_test:
      - eval_time: 1h
        alertname: PilotlightSamplesLost
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotlight, instance: a}
            exp_annotations:
              summary: "The agent on a loses 5% of its samples"
              description: "CPU figures are too low. pilotlight_samples_lost_total has the reason."

  - name: stacks are truncated, on a host that is not idle
    interval: 5m
    input_series:
      - series: 'pilotlight_samples_total{job="pilotlight", instance="a", unwound="user"}'
        values: 0+10000x12
      - series: 'pilotlight_stacks_truncated_total{job="pilotlight", instance="a", reason="no_unwind_info"}'
        values: 0+2000x12
      - series: 'pilotlight_samples_total{job="pilotlight", instance="b", unwound="user"}'
        values: 0+10000x12
      - series: 'pilotlight_stacks_truncated_total{job="pilotlight", instance="b", reason="no_unwind_info"}'
        values: 0+100x12
      - series: 'pilotlight_samples_total{job="pilotlight", instance="idle", unwound="user"}'
        values: 0+10x12
      - series: 'pilotlight_stacks_truncated_total{job="pilotlight", instance="idle", reason="no_unwind_info"}'
        values: 0+5x12
    alert_rule_test:
      - eval_time: 1h
        alertname: PilotlightStacksTruncated
        exp_alerts:
          - exp_labels: {severity: info, job: pilotlight, instance: a}
            exp_annotations:
              summary: "20% of the stacks on a are truncated"
              description: "Callers and watches miss that time. pilotlight_stacks_truncated_total has the reason."

  - name: writes keep failing
    interval: 5m
    input_series:
      - series: 'pilotlight_storage_write_failures_total{job="pilotlight", instance="a"}'
        values: 0+30x12
      - series: 'pilotlight_storage_write_failures_total{job="pilotlight", instance="b"}'
        values: 0+0x10 1 1
    alert_rule_test:
      - eval_time: 1h
        alertname: PilotlightHistoryNotWritten
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotlight, instance: a}
            exp_annotations:
              summary: "The agent on a cannot write its history"
              description: "Check the free space under its data folder. Writing resumes by itself."

  - name: windows stop closing
    interval: 5m
    input_series:
      - series: 'pilotlight_last_window_timestamp_seconds{job="pilotlight", instance="a"}'
        values: 0 300+0x11
      - series: 'pilotlight_last_window_timestamp_seconds{job="pilotlight", instance="b"}'
        values: 0+300x12
    alert_rule_test:
      - eval_time: 1h
        alertname: PilotlightHistoryStale
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotlight, instance: a}
            exp_annotations:
              summary: "The agent on a has stopped closing windows"
              description: "Check its log, and that its clock agrees with Prometheus's."

  - name: a back end is away, and another has a short outage
    interval: 5m
    input_series:
      - series: 'pilotlight_push_lag_seconds{job="pilotlight", instance="a", backend="pyroscope"}'
        values: 0+300x6
      - series: 'pilotlight_push_lag_seconds{job="pilotlight", instance="a", backend="otlp"}'
        values: 0 0 0 0 0 300 601
    alert_rule_test:
      - eval_time: 30m
        alertname: PilotlightPushBehind
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotlight, instance: a, backend: pyroscope}
            exp_annotations:
              summary: "The agent on a is 30m 0s behind in pushing to pyroscope"
              description: "Its log has the cause. Windows wait in its history meanwhile."

  - name: windows are refused now, and were evicted long ago
    interval: 5m
    input_series:
      - series: 'pilotlight_push_windows_dropped_total{job="pilotlight", instance="a", backend="otlp", reason="refused"}'
        values: 0+0x10 1 1
      - series: 'pilotlight_push_windows_dropped_total{job="pilotlight", instance="a", backend="otlp", reason="evicted"}'
        values: 0 9+0x11
    alert_rule_test:
      - eval_time: 1h
        alertname: PilotlightPushDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotlight, instance: a, backend: otlp, reason: refused}
            exp_annotations:
              summary: "The agent on a drops windows for otlp: refused"
              description: "The back end will have a gap. The agent's log has the cause."

  - name: one agent withholds its functions from this Prometheus
    interval: 5m
    input_series:
      - series: 'pilotlight_functions_withheld{job="pilotlight", instance="a"}'
        values: 1+0x6
      - series: 'pilotlight_functions_withheld{job="pilotlight", instance="b"}'
        values: 0+0x6
    alert_rule_test:
      - eval_time: 30m
        alertname: PilotlightFunctionsWithheld
        exp_alerts:
          - exp_labels: {severity: info, job: pilotlight, instance: a}
            exp_annotations:
              summary: "The agent on a withholds its functions and watches from this Prometheus"
              description: "No regression can be seen. Give the agent metrics-token-file, and this job that token."

  - name: history is lost at a start, is removed, and was lost long ago
    interval: 5m
    input_series:
      - series: 'pilotlight_storage_blocks_lost_total{job="pilotlight", instance="a"}'
        values: _x22 3 3 3
      - series: 'pilotlight_storage_removed_total{job="pilotlight", instance="a"}'
        values: _x22 0 0 0
      - series: 'pilotlight_storage_blocks_lost_total{job="pilotlight", instance="b"}'
        values: 0+0x24
      - series: 'pilotlight_storage_removed_total{job="pilotlight", instance="b"}'
        values: 0+0x22 1 1
      - series: 'pilotlight_storage_blocks_lost_total{job="pilotlight", instance="c"}'
        values: 5+0x24
      - series: 'pilotlight_storage_removed_total{job="pilotlight", instance="c"}'
        values: 0+0x24
    alert_rule_test:
      - eval_time: 2h
        alertname: PilotlightHistoryLost
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotlight, instance: a}
            exp_annotations:
              summary: "The agent on a has lost history to damage or removal"
              description: "Its log says what is gone. After damage, check the disk."
          - exp_labels: {severity: warning, job: pilotlight, instance: b}
            exp_annotations:
              summary: "The agent on b has lost history to damage or removal"
              description: "Its log says what is gone. After damage, check the disk."

  - name: memory grows steadily, takes one step, and rises and falls
    interval: 5m
    input_series:
      - series: 'pilotlight_build_info{job="pilotlight", instance="a", url="http://a"}'
        values: 1+0x48
      - series: 'pilotlight_resident_bytes{job="pilotlight", instance="a", service_name="leaks", memory="anonymous"}'
        values: 104857600+5242880x48
      - series: 'pilotlight_resident_bytes{job="pilotlight", instance="a", service_name="steps", memory="anonymous"}'
        values: 104857600+0x30 904857600+0x17
      - series: 'pilotlight_resident_bytes{job="pilotlight", instance="a", service_name="collects", memory="anonymous"}'
        values: 1e8+1e7x11 1e8+2e7x11 1e8+3e7x11 1e8+4e7x5 1e8+5e7x6
      - series: 'pilotlight_resident_bytes{job="pilotlight", instance="a", service_name="maps", memory="file"}'
        values: 104857600+5242880x48
    alert_rule_test:
      - eval_time: 4h
        alertname: PilotlightMemoryGrowth
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotlight, instance: a, service_name: leaks, url: "http://a"}
            exp_annotations:
              summary: "The memory of leaks has grown for three hours"
              description: "It has 310MiB on a."
              profile: "http://a/?event=heap&since=3600&until=14400&match=service_name%3D%22leaks%22"

  - name: a service is killed, is killed before its first scrape, and was killed long ago
    interval: 1m
    input_series:
      - series: 'pilotlight_build_info{job="pilotlight", instance="a", url="http://a"}'
        values: 1+0x60
      - series: 'pilotlight_oom_kills_total{job="pilotlight", instance="a", service_name="api"}'
        values: 0+0x55 1+0x4
      - series: 'pilotlight_oom_kills_total{job="pilotlight", instance="a", service_name="job"}'
        values: _x56 1+0x4
      - series: 'pilotlight_oom_kills_total{job="pilotlight", instance="a", service_name="old"}'
        values: 2+0x60
    alert_rule_test:
      - eval_time: 1h
        alertname: PilotlightOomKill
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotlight, instance: a, service_name: api, url: "http://a"}
            exp_annotations:
              summary: "api was killed for lack of memory on a"
              description: "The event oom-kill has what it held."
              profile: "http://a/?event=oom-kill&since=1800&until=3600&match=service_name%3D%22api%22"
          - exp_labels: {severity: warning, job: pilotlight, instance: a, service_name: job, url: "http://a"}
            exp_annotations:
              summary: "job was killed for lack of memory on a"
              description: "The event oom-kill has what it held."
              profile: "http://a/?event=oom-kill&since=1800&until=3600&match=service_name%3D%22job%22"
