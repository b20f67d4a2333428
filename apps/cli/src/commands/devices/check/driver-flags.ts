import { readFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { messageOf } from '@caulk/scope';
import { type Command, InvalidArgumentError, Option } from 'commander';
import * as z from 'zod';

const ACCESS_MODES = [
  'ReadWriteOnce',
  'ReadWriteOncePod',
  'ReadOnlyMany',
  'ReadWriteMany',
] as const;

type Pairs = Record<string, string>;

export interface DriverFlags {
  volumeHandle?: string;
  inline?: true;
  attribute?: Pairs;
  publishContext?: Pairs;
  secrets?: string;
  fsType?: string;
  mountOption?: string[];
  accessMode?: (typeof ACCESS_MODES)[number];
  block?: true;
  readOnly?: true;
  workDir?: string;
  claim?: ClaimOrder;
}

/** The volume that a CSI driver is checked with. An inline one has no handle. */
export interface VolumeOrder extends Omit<DriverFlags, 'secrets' | 'claim'> {
  type: 'CSIPlugin';
  secrets: Pairs;
  workDir: string;
}

export interface ClaimOrder {
  type: 'DRAPlugin';
  namespace: string;
  name: string;
  uid: string;
}

export type DriverOrder = VolumeOrder | ClaimOrder;

function volumeOptions(): Option[] {
  return [
    new Option('--attribute <key=value>', 'a volume attribute; repeatable').argParser(addPair),
    new Option('--publish-context <key=value>', 'what the attachment gave; repeatable')
      .argParser(addPair)
      .conflicts('inline'),
    new Option('--secrets <file>', 'a JSON object of strings, sent with stage and publish'),
    new Option('--fs-type <type>', "the volume's file system").conflicts('block'),
    new Option('--mount-option <option>', 'a mount option; repeatable')
      .argParser((option: string, earlier?: string[]) => [...(earlier ?? []), option])
      .conflicts(['block', 'inline']),
    new Option('--access-mode <mode>', 'ReadWriteOnce if absent')
      .choices(ACCESS_MODES)
      .conflicts('inline'),
    new Option('--block', 'ask for a raw device').conflicts('inline'),
    new Option('--read-only', 'publish it read-only'),
    new Option('--work-dir <dir>', 'where the volume is mounted; the driver must see it too'),
  ];
}

export function addDriverFlags(command: Command): Command {
  const choices = [
    new Option(
      '--volume-handle <handle>',
      'take a CSI driver through a life of this unused volume',
    ),
    new Option('--inline', 'the same, with an inline volume').conflicts('volumeHandle'),
    new Option(
      '--claim <namespace/name/uid>',
      'have a DRA driver prepare and unprepare this unused claim',
    )
      .argParser(readClaim)
      .conflicts(['volumeHandle', 'inline']),
  ];
  for (const option of choices) command.addOption(option.conflicts(['dir', 'allocate']));
  for (const option of volumeOptions()) command.addOption(option);
  return command;
}

/** Undefined if the flags ask for no driver's life. */
export async function readDriverOrder(flags: DriverFlags): Promise<DriverOrder | undefined> {
  if (flags.volumeHandle === '') throw new Error("--volume-handle is empty: give the volume's ID");
  if (flags.volumeHandle !== undefined || flags.inline) {
    const secrets = flags.secrets === undefined ? {} : await readSecrets(flags.secrets);
    return { ...flags, type: 'CSIPlugin', secrets, workDir: flags.workDir ?? tmpdir() };
  }
  const stray = volumeOptions().find((option) => option.attributeName() in flags);
  if (stray)
    throw new Error(`--${stray.name()} is about a volume: add --volume-handle or --inline`);
  return flags.claim;
}

function addPair(text: string, earlier: Pairs = {}): Pairs {
  const at = text.indexOf('=');
  if (at < 1) throw new InvalidArgumentError('It must be KEY=VALUE.');
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) };
}

function readClaim(text: string): ClaimOrder {
  const [namespace, name, uid, ...rest] = text.split('/');
  if (namespace && name && uid && rest.length === 0) {
    return { type: 'DRAPlugin', namespace, name, uid };
  }
  throw new InvalidArgumentError('It must be NAMESPACE/NAME/UID.');
}

async function readSecrets(file: string): Promise<Pairs> {
  const text = await readFile(file, 'utf8').catch((cause: unknown) => {
    throw new Error(`cannot read --secrets: ${messageOf(cause)}`, { cause });
  });
  try {
    return z.record(z.string(), z.string()).parse(JSON.parse(text));
  } catch {
    // The parser's own message would quote the file.
    throw new Error(`--secrets: write ${file} as a JSON object of strings, like {"user":"ada"}`);
  }
}
