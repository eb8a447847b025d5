# A Prometheus configuration for pilotlight. The alert for an agent that is down expects this job
# name.

global:
  scrape_interval: 30s
  evaluation_interval: 1m

rule_files:
  - rules.yml

scrape_configs:
  - job_name: pilotlight
    static_configs:
      - targets: ["127.0.0.1:7411"]
    # For agents with tls-cert and metrics-token-file:
    # scheme: https
    # tls_config:
    #   ca_file: /etc/prometheus/pilotlight-ca.pem
    # authorization:
    #   credentials_file: /etc/prometheus/pilotlight-token
