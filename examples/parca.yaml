# Parca, scraping two agents: parca --config-path=parca.yaml

object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data

scrape_configs:
  - job_name: pilotlight
    # Each scrape asks for the coming interval, and is answered when that has passed.
    scrape_interval: 10s
    scrape_timeout: 20s
    static_configs:
      - targets: ["web1.example.org:7411", "web2.example.org:7411"]
    # For agents with tls-cert and token-file:
    scheme: https
    authorization:
      credentials_file: /etc/parca/pilotlight-token
    profiling_config:
      pprof_config:
        process_cpu: {enabled: true, delta: true, path: /debug/pprof/profile}
        # Parca would otherwise ask for these profiles of Go's too.
        memory: {enabled: false}
        block: {enabled: false}
        goroutine: {enabled: false}
        mutex: {enabled: false}
