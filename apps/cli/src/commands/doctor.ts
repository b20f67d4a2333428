import type { Scope } from '@caulk/scope';
import { ExitCode } from '@caulk/service';
import type { Command } from 'commander';
import { table } from '../output/format.js';
import { printJson, printLines } from '../output/print.js';
import { addCommand, outputOption, type OutputOptions } from './command.js';

export function addDoctorCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'doctor',
    'Check that this machine can run the agent, and name each mend.',
    'caulk doctor',
    'caulk doctor --config /var/lib/kubelet/config.yaml',
  )
    .argument('[flags...]', 'the flags that `caulk up` will get')
    .allowUnknownOption()
    .addOption(outputOption())
    .action(async (args: string[], { output }: OutputOptions) => {
      const { examine } = await import('../doctor/examine.js');
      const findings = await examine(scope, args);
      const rows = findings.map(({ result, check, detail }) => [result, check, detail]);
      if (output === 'json') printJson({ findings });
      else printLines(...table(['RESULT', 'CHECK', 'DETAIL'], rows));
      if (findings.some(({ result }) => result === 'fail')) throw new ExitCode(1);
    });
}
