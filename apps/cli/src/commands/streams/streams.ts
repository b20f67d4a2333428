import { closeStream, type OpenStream, streamsSnapshot } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import type { Command } from 'commander';
import { age, table } from '../../output/format.js';
import { printJson, printLines } from '../../output/print.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from '../command.js';

export function addStreamsCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'streams',
    'List the open exec, attach, port-forward and log streams, or close one.',
    'caulk streams',
    'caulk streams --close 3f9a1c07',
  )
    .option('--close <id>', 'end this stream; its client gets an error')
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action(async (options: AgentOptions & OutputOptions & { close?: string }) => {
      const { bus } = await connectToAgent(scope, options);
      const { close: id, output } = options;
      if (id === undefined) {
        const { streams } = await bus.fetch(streamsSnapshot);
        if (output === 'json') printJson({ streams });
        else printLines(...renderStreams(streams, Date.now()));
        return;
      }
      const { wasOpen } = await bus.request(closeStream, { id }, { timeoutMs: 30_000 });
      if (!wasOpen) throw new Error(`no stream ${id} is open: \`caulk streams\` lists their IDs`);
      if (output === 'json') printJson({ closed: id });
      else printLines(`Closed stream ${id}.`);
    });
}

function renderStreams(streams: OpenStream[], now: number): string[] {
  if (streams.length === 0) return ['No streams are open.'];
  return table(
    ['ID', 'KIND', 'POD', 'CONTAINER', 'USER', 'VIA', 'BYTES IN', 'BYTES OUT', 'AGE'],
    streams.map((stream) => [
      stream.id,
      stream.kind,
      `${stream.pod.namespace}/${stream.pod.name}`,
      stream.container ?? '-',
      stream.user,
      stream.transport,
      stream.bytesIn,
      stream.bytesOut,
      age(now - stream.startedAt),
    ]),
  );
}
