import { expect, test } from 'vitest';
import { dropInText } from '../src/commands/switch/agents.js';
import { execStartOf } from '../src/commands/switch/systemd.js';

const UNIT =
  '# /lib/systemd/system/kubelet.service\n[Service]\nExecStartPre=/bin/true\nExecStart=/usr/bin/kubelet\n';

test.each([
  ['as installed', '', '/usr/bin/kubelet', ''],
  [
    'with a drop-in',
    'ExecStart=\nExecStart=/opt/kubelet $A "--b=c d"\n',
    '/opt/kubelet',
    '$A "--b=c d"',
  ],
  [
    'over several lines',
    'ExecStart=\nExecStart=/opt/kubelet \\\n# why\n\t$A \\\n\t$B\nRestart=always\n',
    '/opt/kubelet',
    '$A $B',
  ],
  ['saved on Windows', 'ExecStart=\r\nExecStart=/opt/kubelet \\\r\n  $A\r\n', '/opt/kubelet', '$A'],
  ['with spaces at the sign', 'ExecStart =\n ExecStart = /opt/kubelet $A\n', '/opt/kubelet', '$A'],
  [
    'with a line commented out',
    '#ExecStart=/opt/kubelet\n; ExecStart=/x\n',
    '/usr/bin/kubelet',
    '',
  ],
])("the kubelet's command line, %s", (_, more, program, args) => {
  const found = execStartOf(UNIT + more);
  expect({ ...found, args: found.args.replace(/\s+/g, ' ') }).toEqual({ program, args });
});

test("the command's path stays one word of the drop-in", () => {
  expect(dropInText('/opt/my "100%"/caulk', '$A')).toContain(
    '\nExecStart="/opt/my \\"100%%\\"/caulk" up $A\n',
  );
});
