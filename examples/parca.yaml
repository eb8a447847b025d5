# Parca, with a target for each service: parca --config-path=parca.yaml

object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data

scrape_configs:
  - job_name: pilotlight
    # A multiple of the agents' window. Each scrape gets the windows that have closed since the last.
    scrape_interval: 10s
    scrape_timeout: 20s
    # The fleet's page lists the services of all hosts. Without one, list each agent here.
    http_sd_configs:
      - url: https://pilotlight.example.org/api/v1/targets
        authorization:
          credentials_file: /etc/parca/pilotlight-token
    # For agents with tls-cert and token-file:
    scheme: https
    authorization:
      credentials_file: /etc/parca/pilotlight-token
    profiling_config:
      pprof_config:
        process_cpu: {enabled: true, delta: true, path: /debug/pprof/recent/cpu-clock}
        memory: {enabled: true, path: /debug/pprof/recent/heap}
        wall: {enabled: true, delta: true, path: /debug/pprof/recent/wall}
        # Parca would otherwise ask for these profiles of Go's too.
        block: {enabled: false}
        goroutine: {enabled: false}
        mutex: {enabled: false}
