const without = (pattern) => (lines) => lines.filter((line) => !pattern.test(line));
const allBut =
  (...ids) =>
  (id) =>
    !ids.includes(id);
const only =
  (...ids) =>
  (id) =>
    ids.includes(id);

/** All that Caulk does otherwise than the kubelet, with the value that Caulk must have. */
const DIFFERENCES = [
  {
    what: 'only root can read a record',
    applies: allBut('local-directory', 'local-device', 'local-block', 'host-path'),
    edit: (lines) => lines.map((line) => line.replace('vol_data.json 644', 'vol_data.json 600')),
  },
  {
    what: 'a pod has no empty `volumes` directory',
    applies: only('host-path', 'block', 'block-plain', 'local-block'),
    edit: without(/^file pods\/[^/]+\/volumes\/ /),
  },
  {
    what: 'a volume that is not staged has no staging directory',
    applies: only('plain'),
    edit: without(/^file plugins\//),
  },
];

/** Caulk's transcript, from the kubelet's. A difference that changes nothing is an error. */
export function withDifferences(id: string, lines: string[]): string[] {
  return DIFFERENCES.filter(({ applies }) => applies(id)).reduce((before, { what, edit }) => {
    const after = edit(before);
    if (after.join() === before.join()) throw new Error(`"${what}" is no difference in ${id}`);
    return after;
  }, lines);
}
