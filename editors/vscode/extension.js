// All the work is done by `softwarp debug --dap`. This only says where that command is.
const vscode = require("vscode");

exports.activate = (context) => {
  const factory = {
    createDebugAdapterDescriptor(session) {
      const command = vscode.workspace.getConfiguration("softwarp").get("path");
      const cwd = session.workspaceFolder?.uri.fsPath;
      return new vscode.DebugAdapterExecutable(command, ["debug", "--dap"], { cwd });
    },
  };
  context.subscriptions.push(vscode.debug.registerDebugAdapterDescriptorFactory("softwarp", factory));
};
