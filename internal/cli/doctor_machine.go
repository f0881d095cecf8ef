//go:build linux

package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/internal/doctor/machine"
	"github.com/belay-storage/belay/internal/keep/onhost"
)

func (o *doctorOptions) machine() machine.Machine {
	return machine.Machine{
		Keep: onhost.Client{StateDir: o.stateDir}, Patience: o.patience,
		Helper: []string{"belay", "doctor", "--state-dir=" + o.stateDir, "--" + doctorHelperFlag},
	}
}

func (o *doctorOptions) examineMachine(ctx context.Context) (doctor.Report, error) {
	return o.machine().Examine(ctx), nil
}

func (o *doctorOptions) helpMachine(cmd *cobra.Command) error {
	return o.machine().Help(doctor.Check(o.helper), cmd.InOrStdin(), cmd.OutOrStdout())
}
