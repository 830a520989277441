# The agent on every Linux node. It needs raw_exec, because every other driver hides the host's namespaces from it.

variable "url" {
  description = "Where the nodes can download the executable"
  type        = string
}

variable "sha256" {
  description = "The executable's checksum"
  type        = string
}

variable "nomad_data_dir" {
  description = "The clients' data_dir"
  type        = string
  default     = "/opt/nomad/data"
}

variable "enforce" {
  description = "Whether to enforce network policy, with the replicas of the job allocwatch wherever they run"
  type        = bool
  default     = false
}

variable "enforce_from" {
  description = "To enforce it with a service that is not that job: its URLs, with commas"
  type        = string
  default     = ""
}

variable "memory" {
  description = "In MB. 0 is 192, or 640 to enforce. docs/enforcing.md says when that is too little"
  type        = number
  default     = 0
}

variable "namespace" {
  description = "The operator's namespace, which no cluster policy selects by a pattern"
  type        = string
  default     = "allocwatch"
}

locals {
  enforce = var.enforce || var.enforce_from != ""
  memory  = var.memory > 0 ? var.memory : local.enforce ? 640 : 192

  pem_settings = [
    "ALLOCWATCH_TLS_CERT", "ALLOCWATCH_TLS_KEY", "ALLOCWATCH_TLS_CLIENT_CA",
    "ALLOCWATCH_CA_CERT", "ALLOCWATCH_CLIENT_CERT", "ALLOCWATCH_CLIENT_KEY",
  ]
}

job "allocwatch-agent" {
  namespace = var.namespace
  type      = "system"
  node_pool = "all"

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  group "agent" {
    network {
      port "http" {
        static = 4657
      }
    }

    # A system job is not rescheduled, so it must never give up.
    restart {
      mode     = "delay"
      delay    = "5s"
      interval = "1m"
      attempts = 10
    }

    # The agent saves its rules here, and lacks the capability to make it in a data_dir that is not root's.
    dynamic "task" {
      for_each = local.enforce ? ["prepare"] : []
      labels   = [task.value]

      content {
        driver = "raw_exec"

        lifecycle {
          hook = "prestart"
        }

        config {
          command = "install"
          args    = ["-d", "-m", "700", "${var.nomad_data_dir}/allocwatch"]
        }

        resources {
          cpu    = 10
          memory = 32
        }
      }
    }

    task "agent" {
      driver = "raw_exec"

      artifact {
        source      = var.url
        destination = "local/allocwatch"
        mode        = "file"
        options {
          checksum = "sha256:${var.sha256}"
        }
      }

      # An artifact arrives without the right to execute it. docs/addresses.md says what each capability is for.
      # The others are dropped by name, because an old setpriv refuses `-all` on a kernel that is newer than itself.
      config {
        command = "/bin/sh"
        args = ["-ec", <<-EOT
          chmod +x local/allocwatch
          kept='sys_admin|net_admin|net_broadcast|dac_read_search|sys_ptrace'
          others=$(setpriv --list-caps 2>/dev/null | grep -Evx "$kept" | sed 's/^/-/' | paste -sd,)
          exec setpriv --no-new-privs --inh-caps="$others" --bounding-set="$others" local/allocwatch agent
        EOT
        ]
      }

      env {
        ALLOCWATCH_LISTEN         = "0.0.0.0:${NOMAD_PORT_http}"
        ALLOCWATCH_NOMAD_DATA_DIR = var.nomad_data_dir
        ALLOCWATCH_ENFORCE        = local.enforce
        ALLOCWATCH_ADDR           = var.enforce_from
        ALLOCWATCH_ADDR_FILE      = "${NOMAD_TASK_DIR}/replicas"
      }

      # Each item of the variable becomes an environment variable. One that holds PEM text becomes the path of a file.
      template {
        destination = "secrets/env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/allocwatch-agent" }}{{ range .Tuples }}
          {{ .K }}={{ if regexMatch "-----BEGIN " .V }}{{ env "NOMAD_SECRETS_DIR" }}/{{ .K }}{{ else }}{{ .V | toJSON }}{{ end }}
          {{ end }}{{ end }}
        EOT
      }

      dynamic "template" {
        for_each = local.pem_settings

        content {
          destination = "secrets/${template.value}"
          data        = <<-EOT
            {{ with nomadVar "nomad/jobs/allocwatch-agent" }}{{ range .Tuples }}{{ if eq .K "${template.value}" }}{{ .V }}{{ end }}{{ end }}{{ end }}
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
        cpu    = 50
        memory = local.memory
      }
    }
  }
}
