apiVersion: v1
binaryData:
  content.json.gz: H4sIAAAAAAAA/3zLUU7EIBAA0H+PMd9LB+i6q1zAC5iY+Id0sq22DGEGiTa9u/9+7AHeDrNqkYDYex9uzLeVYllkSLxh4q00Jfx2WCp/UlLBmDbCX84k2MQkylrj6kzEJYvGnOilciuCH1HTDGEHyhNNEMBbfzHOm9G+Oh/sOdjr4Px4frxcn57f4ThB5/pFVe6g8R86QcsT1bf4A0Fro+N4+AsAAP//9PO0NdEAAAA=
data:
  format: "1"
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/managed-by: nodeweir
  name: nodeweir-removals
  namespace: kube-system
