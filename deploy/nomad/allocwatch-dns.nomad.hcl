# DNS on every Linux node, for the node's own resolver to forward to. docs/dns.md gives the variable that it needs first.

variable "url" {
  description = "Where the nodes can download the executable"
  type        = string
}

variable "sha256" {
  description = "The executable's checksum"
  type        = string
}

variable "listen_on" {
  description = "0.0.0.0 lets other machines ask too. DNS has no tokens"
  type        = string
  default     = "127.0.0.1"
}

variable "memory" {
  description = "In MB. Allow 150, and 1 for each thousand allocations in the cluster"
  type        = number
  default     = 256
}

variable "namespace" {
  description = "The operator's namespace, which no cluster policy selects by a pattern"
  type        = string
  default     = "allocwatch"
}

locals {
  pem_settings = [
    "ALLOCWATCH_CA_CERT", "ALLOCWATCH_CLIENT_CERT", "ALLOCWATCH_CLIENT_KEY",
    "ALLOCWATCH_REDIS_CA_CERT", "ALLOCWATCH_REDIS_CLIENT_CERT", "ALLOCWATCH_REDIS_CLIENT_KEY",
  ]
}

job "allocwatch-dns" {
  namespace = var.namespace
  type      = "system"
  node_pool = "all"

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  group "dns" {
    network {
      port "dns" {
        static = 8653
      }
    }

    # A system job is not rescheduled, so it must never give up.
    restart {
      mode     = "delay"
      delay    = "5s"
      interval = "1m"
      attempts = 10
    }

    task "dns" {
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
        command = "local/allocwatch"
        args    = ["dns", "--listen", "${var.listen_on}:${NOMAD_PORT_dns}"]
      }

      env {
        ALLOCWATCH_ADDR_FILE = "${NOMAD_TASK_DIR}/replicas"
      }

      # Each item of the variable becomes an environment variable. One that holds PEM text becomes the path of a file.
      template {
        destination = "secrets/env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/allocwatch-dns" }}{{ range .Tuples }}
          {{ .K }}={{ if regexMatch "-----BEGIN " .V }}{{ env "NOMAD_SECRETS_DIR" }}/{{ .K }}{{ else }}{{ .V | toJSON }}{{ end }}
          {{ end }}{{ end }}
        EOT
      }

      dynamic "template" {
        for_each = local.pem_settings

        content {
          destination = "secrets/${template.value}"
          data        = <<-EOT
            {{ with nomadVar "nomad/jobs/allocwatch-dns" }}{{ range .Tuples }}{{ if eq .K "${template.value}" }}{{ .V }}{{ end }}{{ end }}{{ end }}
          EOT
        }
      }

      # The task reads this again when a replica fails, so it need not restart when one moves.
      template {
        destination = "local/replicas"
        change_mode = "noop"
        data        = <<-EOT
          {{ range nomadService "allocwatch" }}
          {{ if .Tags | contains "tls" }}https{{ else }}http{{ end }}://{{ if regexMatch ":" .Address }}[{{ .Address }}]{{ else }}{{ .Address }}{{ end }}:{{ .Port }}
          {{ end }}
        EOT
      }

      resources {
        cpu    = 100
        memory = var.memory
      }
    }
  }
}
