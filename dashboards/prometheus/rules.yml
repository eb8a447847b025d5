groups:
  - name: pilotlight-profiles
    rules:
      - record: instance_service:pilotlight_cpu_seconds:rate5m
        expr: sum without (mode) (rate(pilotlight_cpu_seconds_total[5m]))

      # Half an hour of a twentieth of a core is 1,700 samples at 19 Hz: noise stays under 5%.
      - record: instance_function:pilotlight_function_cpu_seconds:rate30m
        # Without the file, whose folder may change with each release.
        expr: sum without (file) (rate(pilotlight_function_cpu_seconds_total[30m]))

      - record: instance_service:pilotlight_function_cpu_seconds:rate30m
        expr: sum without (function) (instance_function:pilotlight_function_cpu_seconds:rate30m)

      # A function that had no series used at most its service's "[other]", and nothing if there
      # was none. A service that did not run has no baseline.
      - record: instance_function:pilotlight_function_cpu_seconds:rate30m_day_before
        expr: |
          instance_function:pilotlight_function_cpu_seconds:rate30m offset 1d
          or
          0 * instance_function:pilotlight_function_cpu_seconds:rate30m
            + ignoring (function) group_left ()
            instance_function:pilotlight_function_cpu_seconds:rate30m{function="[other]"} offset 1d
          or
          0 * instance_function:pilotlight_function_cpu_seconds:rate30m
            and ignoring (function)
            instance_service:pilotlight_function_cpu_seconds:rate30m offset 1d

      # The day before, scaled up by the growth of the rest of the service, so that more traffic
      # is no regression. The 0.01 steadies a rest that is nearly idle.
      - record: instance_function:pilotlight_function_cpu_seconds:rate30m_expected
        expr: |
          instance_function:pilotlight_function_cpu_seconds:rate30m_day_before * clamp_min(
            (
              0.01 + instance_service:pilotlight_function_cpu_seconds:rate30m
                - ignoring (function) group_right ()
                instance_function:pilotlight_function_cpu_seconds:rate30m
            ) / (
              0.01 + instance_service:pilotlight_function_cpu_seconds:rate30m offset 1d
                - ignoring (function) group_right ()
                instance_function:pilotlight_function_cpu_seconds:rate30m_day_before
            ),
            1
          )

      - alert: PilotlightFunctionRegression
        expr: |
          (
            instance_function:pilotlight_function_cpu_seconds:rate30m{function!="[other]", service_name!="[other]"}
              > 1.5 * instance_function:pilotlight_function_cpu_seconds:rate30m_expected
              > 0.05 + instance_function:pilotlight_function_cpu_seconds:rate30m_expected
          )
          * on (job, instance) group_left (url) topk by (job, instance) (1, pilotlight_build_info)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service_name }} spends more CPU in {{ $labels.function }} than the day before"
          description: 'It uses {{ printf "%.2f" $value }} cores on {{ $labels.instance }}.'
          # Absolute times, so that the link still shows the regression next morning.
          profile: >-
            {{ $labels.url }}/?since={{ query "vector(time() - 1800)" | first | value | printf "%.0f" -}}
            &until={{ query "vector(time())" | first | value | printf "%.0f" -}}
            &baseline_since={{ query "vector(time() - 86400 - 1800)" | first | value | printf "%.0f" -}}
            &baseline_until={{ query "vector(time() - 86400)" | first | value | printf "%.0f" -}}
            &match={{ printf "service_name=%q" $labels.service_name | urlquery -}}
            {{ with $labels.service_namespace }}{{ printf ",namespace=%q" . | urlquery }}{{ end }}

      # The least of half an hour, so that a collector's rise and fall is no growth.
      - record: instance_service:pilotlight_anonymous_bytes:min30m
        expr: min without (memory) (min_over_time(pilotlight_resident_bytes{memory="anonymous"}[30m]))

      # Three hours in a row, so that a start or a single step is none either.
      - alert: PilotlightMemoryGrowth
        expr: |
          (
            instance_service:pilotlight_anonymous_bytes:min30m{service_name!="[other]"}
              > 1.02 * instance_service:pilotlight_anonymous_bytes:min30m offset 1h
              > 50 * 2^20 + instance_service:pilotlight_anonymous_bytes:min30m offset 3h
            and instance_service:pilotlight_anonymous_bytes:min30m offset 1h
              > 1.02 * instance_service:pilotlight_anonymous_bytes:min30m offset 2h
            and instance_service:pilotlight_anonymous_bytes:min30m offset 2h
              > 1.02 * instance_service:pilotlight_anonymous_bytes:min30m offset 3h
          )
          * on (job, instance) group_left (url) topk by (job, instance) (1, pilotlight_build_info)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The memory of {{ $labels.service_name }} has grown for three hours"
          description: "It has {{ humanize1024 $value }}B on {{ $labels.instance }}."
          profile: >-
            {{ $labels.url }}/?event=heap&since={{ query "vector(time() - 10800)" | first | value | printf "%.0f" -}}
            &until={{ query "vector(time())" | first | value | printf "%.0f" -}}
            &match={{ printf "service_name=%q" $labels.service_name | urlquery -}}
            {{ with $labels.service_namespace }}{{ printf ",namespace=%q" . | urlquery }}{{ end }}

      # Not increase() alone, which misses a service that is killed before its first scrape.
      - alert: PilotlightOomKill
        expr: |
          (
            increase(pilotlight_oom_kills_total[15m]) > 0
            or (pilotlight_oom_kills_total > 0 unless last_over_time(pilotlight_oom_kills_total[1h] offset 15m))
          )
          * on (job, instance) group_left (url) topk by (job, instance) (1, pilotlight_build_info)
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service_name }} was killed for lack of memory on {{ $labels.instance }}"
          description: "The event oom-kill has what it held."
          profile: >-
            {{ $labels.url }}/?event=oom-kill&since={{ query "vector(time() - 1800)" | first | value | printf "%.0f" -}}
            &until={{ query "vector(time())" | first | value | printf "%.0f" -}}
            &match={{ printf "service_name=%q" $labels.service_name | urlquery }}

  - name: pilotlight-health
    rules:
      - record: instance:pilotlight_samples:rate15m
        expr: sum without (unwound) (rate(pilotlight_samples_total[15m]))

      - record: instance:pilotlight_samples_lost:rate15m
        # Samples that only the store lost have an alert of their own.
        expr: sum without (reason) (rate(pilotlight_samples_lost_total{reason!="storage"}[15m]))

      - record: instance:pilotlight_stacks_truncated:rate15m
        expr: sum without (reason) (rate(pilotlight_stacks_truncated_total[15m]))

      - alert: PilotlightAgentDown
        expr: up{job="pilotlight"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"
          description: "See `journalctl -u pilotlight` on that host."

      - alert: PilotlightFunctionsWithheld
        expr: pilotlight_functions_withheld == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "The agent on {{ $labels.instance }} withholds its functions and watches from this Prometheus"
          description: "No regression can be seen. Give the agent metrics-token-file, and this job that token."

      - alert: PilotlightSamplesLost
        expr: |
          instance:pilotlight_samples_lost:rate15m
            / (instance:pilotlight_samples:rate15m + instance:pilotlight_samples_lost:rate15m)
            > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} loses {{ humanizePercentage $value }} of its samples"
          description: "CPU figures are too low. pilotlight_samples_lost_total has the reason."

      # On an idle host a few samples would decide the share.
      - alert: PilotlightStacksTruncated
        expr: |
          instance:pilotlight_stacks_truncated:rate15m / (instance:pilotlight_samples:rate15m > 1)
            > 0.1
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "{{ humanizePercentage $value }} of the stacks on {{ $labels.instance }} are truncated"
          description: "Callers and watches miss that time. pilotlight_stacks_truncated_total has the reason."

      - alert: PilotlightHistoryNotWritten
        expr: rate(pilotlight_storage_write_failures_total[10m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot write its history"
          description: "Check the free space under its data folder. Writing resumes by itself."

      # Not increase(), which misses damage that is found before the first scrape.
      - alert: PilotlightHistoryLost
        expr: |
          pilotlight_storage_blocks_lost_total + pilotlight_storage_removed_total > 0
          unless
          pilotlight_storage_blocks_lost_total + pilotlight_storage_removed_total
            == pilotlight_storage_blocks_lost_total offset 1h + pilotlight_storage_removed_total offset 1h
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} has lost history to damage or removal"
          description: "Its log says what is gone. After damage, check the disk."

      - alert: PilotlightHistoryStale
        expr: time() - pilotlight_last_window_timestamp_seconds > 600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} has stopped closing windows"
          description: "Check its log, and that its clock agrees with Prometheus's."

      # Well before an hour, past which Pyroscope refuses windows by default.
      - alert: PilotlightPushBehind
        expr: pilotlight_push_lag_seconds > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} is {{ humanizeDuration $value }} behind in pushing to {{ $labels.backend }}"
          description: "Its log has the cause. Windows wait in its history meanwhile."

      - alert: PilotlightPushDropped
        expr: increase(pilotlight_push_windows_dropped_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} drops windows for {{ $labels.backend }}: {{ $labels.reason }}"
          description: "The back end will have a gap. The agent's log has the cause."
