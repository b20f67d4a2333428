#!/usr/bin/env -S node --max-semi-space-size=1 --no-opt --single-threaded-gc --no-flush-bytecode --max-old-space-size=512
// V8 takes its heap's size only from the command line. A small one halves the busy footprint,
// and is collected sooner by one thread than others can be woken. Bytecode is kept, since a pod's
// start would otherwise have to compile it again.
import { ExitCode, optimizeOnlyHotCode, runProcess } from '@caulk/service';
import { CommanderError } from 'commander';
import { createProgram } from './program.js';

optimizeOnlyHotCode();
await runProcess(process.argv[2] ?? '', async (scope) => {
  try {
    await (await createProgram(scope, process.argv[2])).parseAsync();
  } catch (error) {
    // Commander has printed its own message, or the help.
    throw error instanceof CommanderError ? new ExitCode(error.exitCode) : error;
  }
});
