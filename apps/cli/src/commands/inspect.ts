import { inspectionOf, type ServiceName, SERVICES } from '@caulk/contracts';
import { type Census, labelOf, type Scope } from '@caulk/scope';
import { Argument, type Command } from 'commander';
import { askEachService, ExitCode, printError } from '@caulk/service';
import { age } from '../output/format.js';
import { printJson, printLines } from '../output/print.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from './command.js';

export function addInspectCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'inspect',
    'Draw what each service holds, and why.',
    'caulk inspect',
    'caulk inspect device-manager -o json',
  )
    .addArgument(new Argument('[service]', 'only this one').choices(SERVICES))
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action(async (only: ServiceName | undefined, options: AgentOptions & OutputOptions) => {
      const { bus } = await connectToAgent(scope, options);
      const all = await askEachService(bus, inspectionOf);
      const answers = all.filter(({ service }) => service === (only ?? service));
      if (only && answers.length === 0)
        throw new Error(`${only} is not running, as this node has not needed it`);
      if (options.output === 'json') {
        const services = answers.map(({ service, reply, failure }) => {
          return { service, pid: reply?.pid, census: reply?.census, failure };
        });
        printJson({ services });
      } else {
        for (const { reply } of answers)
          if (reply) drawTree(reply.census).forEach((line) => printLines(line));
      }
      const failures = answers.flatMap(({ failure }) => failure ?? []);
      failures.forEach(printError);
      if (failures.length > 0) throw new ExitCode(1);
    });
}

export function drawTree(census: Census, lead = '', childLead = ''): string[] {
  const { state, ageMs, heldFor, holds, children } = census;
  const notes = [
    age(ageMs),
    ...(state === 'open' ? [] : [state.toUpperCase()]),
    ...(heldFor === undefined ? [] : [`for ${heldFor}`]),
    ...Object.entries(holds).map(([kind, count]) => `${count} ${kind}`),
  ];
  const below = children.flatMap((child, index) =>
    index === children.length - 1
      ? drawTree(child, `${childLead}└─ `, `${childLead}   `)
      : drawTree(child, `${childLead}├─ `, `${childLead}│  `),
  );
  return [`${lead}${labelOf(census)}  (${notes.join(', ')})`, ...below];
}
