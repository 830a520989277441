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

variable "enforce_from" {
  description = "The service's URLs, with commas, to enforce network policy; empty for an agent that only reads"
  type        = string
  default     = ""
}

variable "namespace" {
  description = "The operator's namespace, which no cluster policy selects by a pattern"
  type        = string
  default     = "allocwatch"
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
      for_each = var.enforce_from == "" ? [] : ["prepare"]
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

      # An artifact arrives without the right to execute it. docs/agent.md says what each capability is for.
      config {
        command = "/bin/sh"
        args = ["-ec", <<-EOT
          chmod +x local/allocwatch
          exec setpriv --no-new-privs --inh-caps=-all \
            --bounding-set=-all,+sys_admin,+net_admin,+net_broadcast,+dac_read_search,+sys_ptrace \
            local/allocwatch agent
        EOT
        ]
      }

      env {
        ALLOCWATCH_LISTEN         = "0.0.0.0:${NOMAD_PORT_http}"
        ALLOCWATCH_NOMAD_DATA_DIR = var.nomad_data_dir
        ALLOCWATCH_ENFORCE        = var.enforce_from != ""
        ALLOCWATCH_ADDR           = var.enforce_from
      }

      # Each item of the variable becomes an environment variable.
      template {
        destination = "secrets/env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/allocwatch-agent" }}{{ range .Tuples }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
        EOT
      }

      resources {
        cpu    = 50
        memory = 192
      }
    }
  }
}
