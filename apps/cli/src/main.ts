import { ExitCode, runProcess } from '@caulk/service';
import { CommanderError } from 'commander';
import { createProgram } from './program.js';

await runProcess(process.argv[2] ?? '', async (scope) => {
  try {
    await createProgram(scope).parseAsync();
  } catch (error) {
    // Commander has printed its own message, or the help.
    throw error instanceof CommanderError ? new ExitCode(error.exitCode) : error;
  }
});
