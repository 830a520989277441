# Two replicas of the service. docs/deploying.md gives the policy and the variable that they need first.

variable "url" {
  description = "Where the nodes can download the executable"
  type        = string
}

variable "sha256" {
  description = "The executable's checksum"
  type        = string
}

variable "tls" {
  description = "Whether the replicas and the agents serve TLS, with the certificates in their variables"
  type        = bool
  default     = false
}

variable "agent_url" {
  description = "Where each node's agent is; empty to do without agents"
  type        = string
  default     = "{address}:4657"
}

variable "port" {
  description = "A fixed port on each replica's node; 0 for any"
  type        = number
  default     = 0
}

variable "memory" {
  description = "For each replica, in MB. docs/operating.md says how much a cluster needs"
  type        = number
  default     = 512
}

variable "namespace" {
  description = "The operator's namespace, which no cluster policy selects by a pattern"
  type        = string
  default     = "allocwatch"
}

locals {
  agent_url = regex_replace(var.agent_url, "^{", var.tls ? "https://{" : "http://{")

  pem_settings = [
    "ALLOCWATCH_TLS_CERT", "ALLOCWATCH_TLS_KEY", "ALLOCWATCH_TLS_CLIENT_CA",
    "ALLOCWATCH_AGENT_CA_CERT", "ALLOCWATCH_AGENT_CLIENT_CERT", "ALLOCWATCH_AGENT_CLIENT_KEY",
    "ALLOCWATCH_REDIS_CA_CERT", "ALLOCWATCH_REDIS_CLIENT_CERT", "ALLOCWATCH_REDIS_CLIENT_KEY",
    "CONSUL_CACERT", "CONSUL_CLIENT_CERT", "CONSUL_CLIENT_KEY",
  ]
}

job "allocwatch" {
  namespace = var.namespace

  update {
    max_parallel = 1
    auto_revert  = true
  }

  group "serve" {
    count = 2

    spread {
      attribute = "${node.unique.id}"
    }

    network {
      port "http" {
        static = var.port
      }
    }

    service {
      name     = "allocwatch"
      provider = "nomad"
      port     = "http"
      tags     = var.tls ? ["tls"] : []

      # Nomad's checks cannot be given a CA or a client certificate.
      check {
        type     = var.tls ? "tcp" : "http"
        path     = var.tls ? "" : "/readyz"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "serve" {
      driver = "exec"

      artifact {
        source      = var.url
        destination = "local/allocwatch"
        mode        = "file"
        options {
          checksum = "sha256:${var.sha256}"
        }
      }

      config {
        command  = "local/allocwatch"
        args     = ["serve"]
        cap_drop = ["all"]
      }

      # Sets NOMAD_TOKEN to the task's workload identity.
      identity {
        env = true
      }

      env {
        NOMAD_ADDR           = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        ALLOCWATCH_LISTEN    = "0.0.0.0:${NOMAD_PORT_http}"
        ALLOCWATCH_AGENT_URL = local.agent_url
        # Left alone, Node gives its heap only half of the task's memory, and its new objects so little that it
        # collects them hundreds of times a second.
        NODE_OPTIONS = "--max-old-space-size=${floor(var.memory * 0.75)} --max-semi-space-size=8"
      }

      # Each item of the variable becomes an environment variable. One that holds PEM text becomes the path of a file.
      template {
        destination = "secrets/env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/allocwatch" }}{{ range .Tuples }}
          {{ .K }}={{ if regexMatch "-----BEGIN " .V }}{{ env "NOMAD_SECRETS_DIR" }}/{{ .K }}{{ else }}{{ .V | toJSON }}{{ end }}
          {{ end }}{{ end }}
        EOT
      }

      dynamic "template" {
        for_each = local.pem_settings

        content {
          destination = "secrets/${template.value}"
          data        = <<-EOT
            {{ with nomadVar "nomad/jobs/allocwatch" }}{{ range .Tuples }}{{ if eq .K "${template.value}" }}{{ .V }}{{ end }}{{ end }}{{ end }}
          EOT
        }
      }

      resources {
        cpu    = 500
        memory = var.memory
      }
    }
  }
}
